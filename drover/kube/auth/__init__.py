"""Authentication with the API server, done as kubectl does it.
Start with `kubeconfig.py`, which chooses the context, and then `credentials.py`, which keeps its credentials fresh."""
