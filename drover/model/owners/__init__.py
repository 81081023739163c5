"""The modules for the controllers that own pods."""
