"""`make chaos`: random operations on a busy lab, while its processes are killed. See docs/project/chaos.md."""
