"""The data of a drain. Start with `plan`. `pod_marks` has the annotations that record a move's progress.

`requests` and `results` are the runbook's interface, and `payloads` passes between its workflow and its activities.
"""
