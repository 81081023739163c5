"""The data of recalls and repairs: `requests` holds what a user sends, `state` what the Node stores, and
`payloads` what the workflow passes to its activities. Start with `requests`."""
