"""The cloud providers. Read provider.py first: it is the contract, and cloud_accounts.py is how the rest calls it.

Each cloud's folder uses the same file names for the same jobs, such as pools.py to read a pool, lifecycle.py to create
and delete one, and machines.py to change its machines. A cloud's SDK is imported only there, and only when it is used.
"""
