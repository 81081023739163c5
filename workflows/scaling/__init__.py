"""The runbooks that scale, delete, hibernate and wake groups. Read `scale.py` first.
It takes the lock in `resize_lock.py`, and then provisions with `scale_up.py` or releases with `release_batch.py`.
activities/scaling/scale_up.py says where machines are bought, and what guards against buying them twice."""
