"""`drover demo`: compares `kubectl drain` with Drover on the same workloads, and narrates what happens.
Read `runner.py` first. The two halves of the story are `with_kubectl.py` and `with_drover.py`."""
