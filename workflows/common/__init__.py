"""What every runbook shares. Start with `runbook.py`, the base class, which builds on `approvals.py` and `status.py`.
`calls.py` runs activities and children, and `rollback.py` undoes work after a failure or a cancel."""
