"""The modules for pausing, protecting, rebooting and releasing one node."""
