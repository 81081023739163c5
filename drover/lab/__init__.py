"""The lab: a local fleet with real Temporal and Kubernetes servers, and simulated machines and clouds.

Read `runtime/running.py` first, which starts a lab, and then `access.py`, through which everything else reaches it.
"""
