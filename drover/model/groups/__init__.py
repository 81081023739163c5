"""The data of node groups. Start with `spec.py`, which is the manifest, and `status.py`, which Drover stores.
The other modules have the requests, results and activity inputs of the group runbooks."""
