"""The data of health checks. Start with `results`. `rules` and the two threshold modules configure the checks,
`xids` and `node_conditions` classify faults, and the two `agent_` modules define the node agent's API."""
