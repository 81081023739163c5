"""The rules for applying a node group's manifest, as functions that change nothing.
Start with `validation.py`, and then `diff.py`, which decides whether a change needs new nodes."""
