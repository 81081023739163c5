"""The Kubernetes objects that Drover reads, reduced to the fields that it uses.
Start with `objects.py`, then `fleet.py`, which holds and indexes all the objects of one cluster."""
