"""The decisions of an assisted drain. Start with `verdict`, which answers each eviction. `eligibility` says which pods
Drover helps, `deadlines` when there is no time to, `asked_pods` keeps the Node's record of those pods, and `plan`
chooses their moves."""
