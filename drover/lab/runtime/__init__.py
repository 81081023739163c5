"""Starts, finds and stops the processes of a lab. Read `running.py` first, which runs a lab in this process.
`background.py` and `supervisor.py` keep one running after `drover lab up` has returned."""
