"""What all activities share. Start with `dependencies.py`, which holds their clients and stores.
`at_most_once.py` makes a purchase, reboot or release happen exactly once, however often its activity is retried."""
