"""The requests, results and activity payloads of the scale runbook. Read `requests.py` first.

The `lifecycle_*.py` modules hold the same for a delete, a hibernation and a wake.
"""
