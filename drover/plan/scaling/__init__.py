"""Pure decisions about a group's size. Read `scale_up.py` and `scale_down.py` first.

`scale_to_zero.py` plans a delete or a hibernation, and `zones.py` keeps nodes near their pods' disks.
"""
