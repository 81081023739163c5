"""Prints the commands' results, with one module for each subject.

Start with terminal.py, which has the tables, errors and prompts that the others use.
"""
