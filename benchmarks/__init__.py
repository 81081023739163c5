"""Benchmarks that measure Drover against its targets, with baselines from the same run.

Run them with `python -m benchmarks [NAME...]`. Each module with a `measure` function is one benchmark. Read
`harness.py` first.
"""
