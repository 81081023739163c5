"""Receives alerts: authenticates each kind of sender, and parses its body into `Alert` objects.

Read `sources` first. Each sender has a module of its own.
"""
