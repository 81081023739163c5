"""The data of a drain. Start with `plan`, which has the plan, its blockers and the marks that a drain puts on pods.

`requests` and `results` are the runbook's interface, and `payloads` passes between its workflow and its activities.
"""
