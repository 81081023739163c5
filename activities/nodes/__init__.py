"""The activities that pause, protect, reboot and release one node. Start with `release.py`.
Reboots and releases reach the cloud through `activities/common/at_most_once.py`, which says how repeats are avoided."""
