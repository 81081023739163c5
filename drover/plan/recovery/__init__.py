"""Decisions about state that was lost, deleted or left behind. Nothing here does I/O.
Start with `takeover.py` for a lost Temporal namespace, or `removed_marks.py` for marks that someone removed."""
