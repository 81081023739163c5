"""Decides what an autoscaled group with `consolidate` does: which pods it moves instead of buying a node, and which
underused nodes it releases. Start with `plan.py`."""
