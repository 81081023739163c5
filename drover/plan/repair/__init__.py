"""The decisions of a recall, as pure functions. Start with `escalation`, which chooses the next remediation.

A new remediation takes its place in the escalation order in `escalation._escalate`. It also needs a `Remedy` member,
a workflow `case` and an activity: workflows/repair/__init__.py lists all four places.
"""
