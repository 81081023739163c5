"""The client side that the commands, the API, the console and the MCP server share.

It reads the fleet, and starts, follows, approves and cancels operations. Read `runbooks` first, and then `changes`.
"""
