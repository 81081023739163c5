"""Replaces or reboots all the nodes of a group, in waves.

Read `replace.py` first. Each of its waves runs `provision_replacements.py` and then `release_old_nodes.py`.
"""
