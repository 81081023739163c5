"""Pure functions that build what the commands, the API and the console show about the fleet.

Start with nodes.py and groups.py.
"""
