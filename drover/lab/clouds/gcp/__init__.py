"""The emulated Google Cloud: GKE, Compute Engine, quotas and prices.
Read `api.py` first: it lists every route."""
