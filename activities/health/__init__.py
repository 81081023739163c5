"""The activities that run health checks. Start with `checks`. `readiness_gate` decides whether a node may enter
service, and `new_nodes` keeps a new node cordoned until it has passed that gate."""
