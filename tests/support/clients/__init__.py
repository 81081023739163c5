"""The modules for calling Drover's server."""
