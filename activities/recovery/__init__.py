"""The activities that recover from lost state.
Start with `takeover.py` for a lost Temporal namespace, or `restore_group.py` for a deleted NodeGroup."""
