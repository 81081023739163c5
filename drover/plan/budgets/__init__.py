"""The limits on disrupting nodes. Start with `slots.py`, the node budget. `circuit_breaker.py` limits what alerts do,
and `approval.py` describes a plan to its approver. PodDisruptionBudgets are handled in `drover/plan/drain`."""
