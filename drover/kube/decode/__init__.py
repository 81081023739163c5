"""Decodes the API's JSON into the compact types of `drover.model.cluster`. Start with `pods.py` or `nodes.py`.
These functions run for every watch event, so they must stay fast."""
