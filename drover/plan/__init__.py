"""Drover's decisions, as pure functions of a view of the cluster (`Fleet`). Nothing here does I/O.

Start with `drain`, which uses `scheduling` (where pods fit), `jobs` (multi-node jobs), `cutover` (traffic) and
`budgets` (how many nodes at once). Each other folder serves the folder of the same name in `workflows`.
"""
