"""The health runbooks: `check` for one node, and `sweep` for many. Start with `check`. `readiness_gate` is the step
that other runbooks take before they return a node to service."""
