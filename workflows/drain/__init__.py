"""The drain runbook. Start with `workflow`, which lists its steps. `drainer` has them for every runbook that drains.

PodDisruptionBudgets are checked in `drover.plan.drain.pdbs` and enforced in `activities.drain.evictions`.
"""
