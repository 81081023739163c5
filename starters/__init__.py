"""The command line, with one module for each command. Start with cli.py, which lists them.

A command imports what it needs only when it runs, so that `drover --help` stays quick.
"""

import atexit
import gc

# Imports create many objects and little garbage. Collecting during imports and at exit is much of a command's run time.
gc.set_threshold(20_000)
atexit.register(gc.freeze)
