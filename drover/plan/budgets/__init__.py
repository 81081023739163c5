"""The modules for node budgets, the circuit breaker and the halt."""
