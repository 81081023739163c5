"""The types for multi-node jobs. Start with `job.py`, which describes a job and how it stops.
`moves.py` is the stored record of a move in progress."""
