"""The activities of a drain: `admit` plans it and cordons the node, and `move_pods` moves the pods and ends it.
`executor` carries out the actions that `drover.plan.drain` decides on, and `rollback` undoes a drain. `evictions` stops
pods, and lists every place where a PodDisruptionBudget is checked or overridden."""
