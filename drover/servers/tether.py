"""`tether.py PARENT_PID PROGRAM ARG...` execs the program, and has Linux kill it when that parent exits.

This is a separate script because running Python between fork and exec can deadlock a parent that has threads.
"""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1

if __name__ == "__main__":
    parent, *command = sys.argv[1:]
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL.value)
    if os.getppid() != int(parent):
        sys.exit("The parent has ended already.")
    try:
        os.execv(command[0], command)
    except OSError as error:
        sys.exit(f"{command[0]} cannot be run: {error.strerror}.")
