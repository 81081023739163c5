"""Read-only workflows, which let a client see the cluster and the clouds with a worker's credentials.

Each runs one activity. Start with find.py.
"""
