"""The script that `gradwire run` starts. It forks the rank, and notes in the journal how that ends.

A rank that crashes cannot say so itself, and the launcher's exit status does not say which it was.
"""

import json
import linecache
import os
import pickle
import signal
import sys

# The launcher sends these to the process group, so the rank gets them too.
ENDING = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
AWAITED = {*ENDING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGCHLD}


def main(call: int, journal: int, *replies: int) -> int:
    number = int(os.environ["RANK"])

    def note(**entry: object) -> None:
        os.write(journal, json.dumps({"rank": number, **entry}).encode() + b"\n")

    mask = signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
    child = os.fork()
    if not child:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        with open(f"/proc/self/fd/{call}", "rb") as file:  # anew, for a position of its own
            sys.path[:], sys.argv[:], cells = pickle.load(file)
            linecache.cache.update(cells)
            from gradwire._spawn import rank  # the caller's path says where it is

            return rank.run(file, replies[number], note)

    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        if signal.sigwait(AWAITED) in ENDING:
            note(told_to_end=True)
    code = os.waitstatus_to_exitcode(ended[1])
    if code == 0 and os.fstat(replies[number]).st_size:
        return 0
    note(exit_code=code)
    return 128 - code if code < 0 else code or 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
