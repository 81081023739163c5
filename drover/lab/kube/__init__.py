"""The lab's own access to the Kubernetes API."""
