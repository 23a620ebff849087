"""A script: `tether.py PARENT PROGRAM...` becomes a program that gets SIGTERM when PARENT dies.

Popen's preexec_fn could do this too, but is not safe in a caller that has threads.
"""

import ctypes
import os
import signal
import sys

PR_SET_PDEATHSIG = 1

if __name__ == "__main__":
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))
    if os.getppid() == int(sys.argv[1]):
        os.execv(sys.argv[2], sys.argv[2:])
