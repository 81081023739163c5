"""The types for one node. Start with `record.py`, which is everything that Drover stores on a Node.
`requests.py` and `payloads.py` are the inputs of the reboot and release runbooks and of their activities."""
