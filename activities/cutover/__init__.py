"""Takes pods out of traffic and watches their requests end, as `drover.plan.cutover` decides. See `executor`."""
