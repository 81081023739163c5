"""The emulated Lambda, which has instances but no pools.
Read `api.py` first: it lists every route."""
