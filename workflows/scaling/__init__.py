"""The runbooks that scale, delete, hibernate and wake groups. Read `scale.py` first.

It takes the lock in `resize_lock.py`, and then provisions with `scale_up.py` or releases with `release_batch.py`.
Machines are bought exactly once in `activities/scaling/scale_up.py`.
"""
