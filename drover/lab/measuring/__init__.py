"""Measures what a drain costs a workload's callers. Read `outage.py` first, which times a Service's outages.
`traffic.py` and `traffic_drill.py` count failed requests on real nodes."""
