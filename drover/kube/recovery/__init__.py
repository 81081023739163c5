"""The Kubernetes objects that let Drover recover from a lost Temporal namespace, NodeGroup or alert router.
Start with `all_marks.py`, which finds what a lost namespace has left behind."""
