"""The autoscaler's activities.
Start with `decide.py`, which chooses what to provision. `provision.py` tracks each node request."""
