"""Reads node groups from Drover's own manifests, and from eksctl's and AstroPulse's files.
Start with `reading.py`. `foreign.py` and `unread.py` have what the two foreign formats share."""
