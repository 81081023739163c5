"""Decides how to move a multi-node job, whose pods (ranks) must all stop and restart together.
Read it in the order of a move: `discovery.py`, `plan.py`, `prepare.py`, and then `restart.py`."""
