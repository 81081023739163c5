"""The data of `drover recover`, which takes over the marks of a lost Temporal namespace.
All of it is in `payloads.py`."""
