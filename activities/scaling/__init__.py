"""The activities that scale, delete, hibernate and wake groups. Read `scale.py` and `resize_lock.py` first.
`scale_up.py` says where machines are bought, and what guards against buying them twice."""
