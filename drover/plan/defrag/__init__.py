"""The decisions of a defragmentation, with no I/O. Start with `plan.py`."""
