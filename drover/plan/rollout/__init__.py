"""Pure decisions for a rolling replacement (`replace.py`) or reboot (`reboot.py`). Read `waves.py` first."""
