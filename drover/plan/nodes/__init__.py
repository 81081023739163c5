"""Decisions about one node: its cordon, labels and taints, its local data, and whether it is back from a reboot.
Start with `preconditions.py` and `release_blockers.py`, which decide whether a machine may be rebooted or released."""
