"""The models that read-only commands and API routes return: catalogs, costs, diagnoses and node look-ups.

The views of nodes and groups are in drover/plan/views, beside the code that builds them.
"""
