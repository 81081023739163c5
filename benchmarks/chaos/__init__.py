"""`make chaos` runs random operations on a busy lab while its processes are killed.

Read `run.py` first. `plan.py` turns a seed into steps, `plan_runner.py` runs them, and `findings.py` and `leftovers.py`
judge the result. See docs/project/chaos.md.
"""
