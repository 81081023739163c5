"""The decisions of a recall, as pure functions. Start with `escalation`, which chooses the next remediation.
To add a repair step, follow the list in drover/model/health/remedies.py."""
