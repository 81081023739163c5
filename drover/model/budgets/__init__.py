"""The types of the node budget, which limits how many nodes of a group are disrupted at once.
Start with `rules.py`, which is what people configure. `slots.py` is the state that Drover stores."""
