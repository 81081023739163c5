"""The activities that scale, delete, hibernate and wake groups. Read `scale.py` and `resize_lock.py` first.

`_provision_once` in `scale_up.py` buys machines exactly once, by recording an intent before it calls the cloud.
"""
