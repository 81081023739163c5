"""Drover's internal library: `model` has the data, `plan` the decisions, and `kube`, `clouds` and `temporal` the I/O.
Start with `settings.py`. Other programs use Drover through Temporal, its commands and its Kubernetes objects."""
