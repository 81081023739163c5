"""The modules for the loops that run in every worker."""
