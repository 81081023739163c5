"""The drain runbook. Start with `NodeDrainer.drained_node` in `drainer`, the steps that every runbook's drain takes.
activities/drain/evictions.py lists every place where a PodDisruptionBudget is checked or overridden."""
