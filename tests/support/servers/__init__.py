"""The modules for servers that tests start."""
