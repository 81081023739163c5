"""Judges a node's health. Start with `node_health`, which combines the agent's report with what Kubernetes shows.
`check_config` tells the agent what hardware to expect, and `readings` formats measurements."""
