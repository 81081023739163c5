"""Describes the controllers that own pods: whether they replace a pod, which pods move together, and what a stop costs.
Start with `kinds.py`, which defines the fields of an entry. The built-in entries are in `known.py`."""
