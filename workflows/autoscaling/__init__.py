"""The modules for autoscaling."""
