"""The modules for read-only views."""
