"""The types that all layers share. Most are stored in Temporal or Kubernetes, so their fields are never renamed.

Start with `cluster` (Kubernetes objects), `nodes/record.py` (what Drover stores on a Node) and `common`.
`clouds`, `owners` and `settings` describe Drover's surroundings; the other folders match those of `drover.plan`.
"""
