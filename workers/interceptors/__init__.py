"""The modules for the Temporal interceptors."""
