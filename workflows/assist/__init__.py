"""The workflow that moves the pods which another tool is evicting."""
