"""Builders of the Kubernetes objects that the lab, its tests and its benchmarks apply.
Read `workloads.py` first; the other modules build nodes, volumes and roles."""
