"""The modules for printing results."""
