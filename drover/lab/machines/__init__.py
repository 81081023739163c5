"""The simulated machines: their kubelets and a CSI driver, all in one process.
Read `__main__.py` first, which connects the parts, and then `kubelets.py`."""

READY_LINE = "machines ready"
