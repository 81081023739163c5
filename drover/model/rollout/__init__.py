"""The data of a rolling replacement (`replace_payloads.py`, to read first) and of a rolling reboot (`reboot.py`)."""
