"""The Prometheus metrics of workers and servers. Their names and labels are public, and must not change.

Start with exposition.py, which holds the registries.
"""
