"""The Kubernetes calls of a repair. `reset_pauses` keeps DaemonSets off a node while its GPUs are reset."""
