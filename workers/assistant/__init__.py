"""`drover mcp`: an MCP server through which an AI assistant can read the fleet and propose changes.

Read `server` first. The tools are in `read_tools` and `proposal_tools`.
"""
