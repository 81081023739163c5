"""Decides which nodes an autoscaled group provisions for pending pods, and which idle nodes it releases.
Start with `scopes.py`, and then `scale_up.py` and `scale_down.py`."""
