"""The node agent and its health checks, which know nothing of Kubernetes or Temporal.
Start with `check.py`, then `runner.py` and `agent.py`. The checks themselves are in `gpu/` and `host/`."""
