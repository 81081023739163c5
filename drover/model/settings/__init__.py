"""The sections of the settings file. Start with drover/settings.py, which puts them together.

The docstring under each field is its entry in docs/reference/settings.md.
"""
