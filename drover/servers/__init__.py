"""Downloads, starts and stops real servers on loopback, for the lab and for `drover worker --embedded`.

Start with temporal.py, which uses the other modules.
"""
