"""The modules for what the commands share."""
