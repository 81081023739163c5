"""The modules for routing alerts."""
