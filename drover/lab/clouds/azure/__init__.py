"""The emulated Azure: sign-in, AKS agent pools, scale sets, quotas and prices.
Read `api.py` first: it lists every route."""
