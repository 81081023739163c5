"""The Temporal activities. Each reads the cluster or a cloud, lets `drover.plan` decide, and writes the outcome.

Any activity may run twice. `common/at_most_once.py` explains what keeps a retry from repeating a call to a cloud.
The folders match those of `workflows`, plus three that serve a drain: `budgets`, `cutover` and `jobs`.
"""
