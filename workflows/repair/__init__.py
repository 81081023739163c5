"""The recall runbook. Start with `workflow`, which lists the stage changes, and calls `recall_drain` and `remediate`.
To add a repair step, follow the list in drover/model/health/remedies.py."""
