"""The decisions of a drain, with no I/O. Start with `plan`, which chooses each pod's method and lists the blockers.

`reconcile` decides what a running drain does next, and `rollback` undoes it. `pdbs` checks PodDisruptionBudgets for the
plan, `activities.drain.evictions` evicts, and `ReconcileContext.wait_if_refused` waits after a PDB's 429.
"""
