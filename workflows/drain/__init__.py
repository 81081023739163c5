"""The modules for draining a node."""
