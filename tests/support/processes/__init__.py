"""Runs Drover's commands, workers, agents and server as processes. Read `commands.py` first."""
