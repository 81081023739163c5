"""The runbooks, as Temporal workflows. A workflow does no I/O: it only orders the calls to `activities`.

Start with `nodes/release.py`, a short runbook, and then `drain`, which most of the others use. `common` has the base
class. One node: `nodes`, `drain`, `health`, `repair`. Groups: `groups`, `scaling`, `rollout`, `autoscaling`.
The whole cluster: `alerts`, `recovery`, and the read-only `views`.
"""
