"""The node agent and its health checks, which know nothing of Kubernetes or Temporal.
Start with `check.py`, then `runner.py` and `agent.py`. `checks.py` lists the checks in `gpu/` and `host/`."""
