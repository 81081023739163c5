"""The Kubernetes objects and calls that only drains need. Start with `placeholders`, the pods that reserve capacity.

`ledger` records which drains have booked free capacity, and `replacement_checks` asks admission about a replacement.
"""
