"""Reads and writes Kubernetes objects. Start with `client.py`, the HTTP client, and `cache.py`, the watch cache.
`nodes.py`, `pods.py` and `groups.py` make the common writes, and each subfolder serves one subject."""
