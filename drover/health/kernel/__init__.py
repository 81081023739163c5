"""Finds GPU and host faults in the kernel log. Start with `parsing.py`.
`log.py` follows the live log, and `saved_log.py` reads a file."""
