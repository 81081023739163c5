"""Predicts where the Kubernetes scheduler can place a pod. Start with `simulator.py`.
`predicates.py` and `topology.py` hold the scheduler's rules, and the `device_*` modules cover DRA and shared GPUs."""
