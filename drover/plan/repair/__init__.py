"""The modules for recalling and repairing a node."""
