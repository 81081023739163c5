"""The activities of a recall. Start with `recall`, which opens and watches one. `stages` moves the node between
stages, `remediate` and `gpu_reset` repair it, and `reschedule_displaced` returns its pods to it afterwards."""
