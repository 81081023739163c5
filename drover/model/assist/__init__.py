"""The types of assisted drains: `evictions` for what a Node remembers, and `payloads` for the workflow."""
