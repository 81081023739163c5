"""The modules for taking a pod out of traffic before it stops."""
