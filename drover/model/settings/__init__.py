"""The modules for the settings."""
