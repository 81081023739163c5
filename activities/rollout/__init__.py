"""The activities of a rolling replacement (`replace.py`, to read first) and of a rolling reboot (`reboot.py`)."""
