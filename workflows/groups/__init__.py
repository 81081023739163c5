"""The modules for applying node groups."""
