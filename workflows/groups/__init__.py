"""The runbooks that apply a node group's manifest, and that request capacity for a managed group.
Start with `apply.py`."""
