"""The Kubernetes calls of health checks. Start with `agents`, the client for node agents. `conditions` publishes
results on the Node, and `validation_pods` and `all_gpus` run the pod that tests a node."""
