"""The modules for moving multi-node jobs."""
