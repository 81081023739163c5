"""The drain runbook. Start with `workflow`, which shows its steps. `drainer` has them for every runbook that drains.
activities/drain/evictions.py lists where a drain checks or overrides a PodDisruptionBudget."""
