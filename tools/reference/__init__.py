"""Generates parts of the manual and the chart from the code. `make docs` runs it. Read `files.py` first."""
