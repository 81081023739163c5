"""The decisions of a drain, with no I/O. Start with `plan`, which chooses each pod's method and lists the blockers.
`reconcile` decides what a running drain does next, and `rollback` undoes it. activities/drain/evictions.py lists every
place where a PodDisruptionBudget is checked or overridden."""
