"""The modules for recovering from lost state."""
