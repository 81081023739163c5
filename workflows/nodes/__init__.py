"""The runbooks that pause, resume, protect, reboot and release one node.
Start with `pause.py`, the simplest runbook, and then `release.py`."""
