"""Read-only activities behind `drover doctor` and the views of cloud accounts and catalogs.

Start with doctor.py.
"""
