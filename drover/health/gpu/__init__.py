"""The checks of NVIDIA GPUs. Start with `checks.py`, which lists them.
`nvml.py` reads the GPUs in a child process, and returns the types in `readings.py`."""
