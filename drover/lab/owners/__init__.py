"""Stand-ins for the controllers that own other people's nodes: Karpenter and Cluster API.

Each follows its original's source, with shorter waits, and launches instances in the emulated AWS account. Start at
`running.py`. `drainers.py` has clients that only drain a node, as these and other tools do.
"""
