"""The lab's node agents, which run the real agent's code on simulated readings.
Read `simulated.py` first, and then `faults.py` for how a machine is given a fault."""
