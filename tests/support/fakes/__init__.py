"""The modules for in-memory fakes."""
