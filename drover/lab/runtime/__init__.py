"""Starts, finds and stops the processes of a lab."""
