"""The background loops that run in every worker, outside any workflow.
Start with `cleanup.py`, which lists the periodic tasks. `new_nodes.py` and `autoscaler.py` run beside it."""
