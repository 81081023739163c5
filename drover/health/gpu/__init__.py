"""The checks of NVIDIA GPUs. Start with `nvml.py`, which reads the GPUs in a child process, and `readings.py`.
`presence.py`, `performance.py`, `memory.py`, `links.py` and `xids.py` evaluate the readings."""
