"""The checks of everything on a node except its GPUs. Start with `cpu.py`, which is the simplest.
Most modules hold a source that reads the host and a function that evaluates the reading."""
