"""The modules for what every subject shares."""
