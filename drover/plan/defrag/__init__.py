"""The decisions of a defragmentation, with no I/O. Start with `plan`, which hands its goal to `fit_pending` or
`free_nodes`. Those run `search` on the numbers of `problem`, and `layout` has the scheduling simulator confirm each
result. `mobility` asks the drain planner which pods can move."""
