"""The decisions of an assisted drain. Start with `verdict`, which answers each eviction. `eligibility` says which pods
Drover helps, `asked_pods` keeps the Node's record of them, and `plan` chooses their moves."""
