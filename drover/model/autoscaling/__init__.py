"""The autoscaler's data. Start with `spec.py`, which has the manifest's fields.
`status.py` has what is stored in a NodeGroup, and `payloads.py` has the workflows' inputs."""
