"""The activities of the node budget, which limits how many nodes of a group are disrupted at once (`slots.py`).
PodDisruptionBudgets are not handled here, but by the drain."""
