"""The autoscaler's workflows, which `workers/loops/autoscaler.py` starts when pods are pending.
Start with `decide.py`, which starts one `provision.py` workflow for each node request."""
