"""The `Recover` runbook, which is run after Temporal's database or namespace has been lost.
The workflow is in `recover.py`, and its activities are in `activities/recovery/takeover.py`."""
