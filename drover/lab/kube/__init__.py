"""The lab's own access to the Kubernetes API. Read `cluster.py` first, which creates objects and waits for them.
`mirror.py` keeps a watched copy of objects, and `objects.py` reads their JSON."""
