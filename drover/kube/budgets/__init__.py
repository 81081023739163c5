"""Stores node budgets and circuit breakers (`slots.py`, the place to start) and the halt (`halt.py`) in ConfigMaps.
`breaker_copies.py` and `halt_copy.py` keep copies elsewhere, so that deleting those does not lift a limit."""
