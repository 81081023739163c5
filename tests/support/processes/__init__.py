"""The modules for running Drover's processes."""
