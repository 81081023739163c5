"""Drover's use of the Temporal client: connecting, starting workflows, sending alerts and checking on operations.
Start with `connection.py`, and then `liveness.py`."""
