"""The recall runbook. Start with `workflow`, the state machine, which calls `recall_drain` and `remediate`.

To add a remediation, add a `Remedy` member (drover/model/health/results.py) and list it in `REPAIR_REMEDIES`, place
it in the escalation order (`_escalate` in drover/plan/repair/escalation.py), give it a `case` in
`RemediationRound._remediate`, and write its activity and history action in activities/repair/remediate.py.
"""
