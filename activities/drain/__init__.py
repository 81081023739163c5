"""The activities of a drain: `admit` plans it and cordons the node, and `move_pods` moves the pods and ends it.

`executor` carries out the actions that `drover.plan.drain` decides on. `evictions` stops pods through the Eviction API,
which is where a PodDisruptionBudget is enforced. `rollback` undoes a drain.
"""
