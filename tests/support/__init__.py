"""Helpers that the tests share. Read `fleet.py` first: it is the fixture of every test that uses a lab.

`fakes` and `runbooks` support the tests that need no lab, and `planted` holds the invariant checker's test cases.
"""
