"""The long-running processes: the Temporal worker, the HTTP server (`server.py`) and the node agent (`node_agent.py`).
Start with `runbook_worker.py`, which lists every workflow and activity."""
