"""The Temporal interceptors, which wrap every activity and workflow that a worker runs.
Start with `activities.py`, which adds heartbeats, log context and error conversion."""
