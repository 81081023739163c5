"""The plan and the result of a cutover, which takes a pod out of traffic before it stops. Both are in `results`."""
