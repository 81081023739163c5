"""The activities that plan and apply a node group's manifest.
Start with `apply.py`, and then `plan.py`, which calls the `plan_*` modules in order."""
