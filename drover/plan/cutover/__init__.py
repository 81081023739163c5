"""The decisions of a cutover, which takes a pod out of traffic and lets its requests end before it stops.

Start with `reconcile`. `request_wait` decides when the requests have ended, and `plan` describes it in a drain's plan.
"""
