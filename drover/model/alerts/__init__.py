"""The data of alert routing. Start with `alert`, the alert itself. `rules` holds the automation settings, `state`
what a Node stores about its alerts, and `payloads` what the router passes to its activities."""
