"""Carries out the moves of multi-node jobs that `drover/plan/jobs` decides. Start with `executor.py`.
`orphaned_moves.py` finishes a move after its drain has ended."""
