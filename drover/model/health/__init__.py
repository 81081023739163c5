"""The modules for health checks."""
