"""The alert router's activities. Start with `router`. `route_batch` applies a batch of alerts to the Nodes, and
`rules` has the helpers that health checks and repairs share with the router."""
