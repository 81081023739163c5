"""Clients with which tests call Drover's server, workers and MCP server. Read `web.py` first."""
