"""What all activities share. Start with `dependencies.py`, which holds their clients and stores.
`at_most_once.py` records each purchase, reboot and release before it is sent, so that a retry can avoid a repeat."""
