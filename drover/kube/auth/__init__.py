"""The modules for authenticating to the API server."""
