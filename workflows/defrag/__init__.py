"""The defragmentation runbook. Start with `workflow`. `move_pods` is the drain that it starts for each node."""
