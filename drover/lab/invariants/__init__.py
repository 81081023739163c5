"""Checks Drover's invariants from outside, using only API server watches, the audit log and the fake clouds' ledgers.

Read `replay.py` first: it runs the rules in the `*_rules.py` modules over the evidence that `checker.py` gathers.
"""
