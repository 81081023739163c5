"""Reads, suspends and resumes jobs through the Kubernetes API. Start with `owners.py`, which finds out how a job
stops, and `suspend.py`, which stops it. `move_records.py` stores the progress of a move."""
