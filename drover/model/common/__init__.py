"""The types and helpers that every subject uses. Start with `errors.py` and `requests.py`.
`marks.py` and `temporal_names.py` list the names that Drover uses in Kubernetes and in Temporal."""
