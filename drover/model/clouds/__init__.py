"""Each cloud has a module with its account settings, its block in a manifest, and its nodes' conventions.
Start with `common.py`. `pools.py` and `hardware.py` have the types that every provider takes and returns."""
