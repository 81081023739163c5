"""The modules for scaling, deleting, hibernating and waking groups."""
