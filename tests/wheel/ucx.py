"""One rank of a job over UCX's TCP. The argument says whose UCX it must get: pip or system."""

import re
import sys
from pathlib import Path

import numpy as np

import gradwire


def caught_signals():
    mask = int(re.search(r"SigCgt:\s*(\w+)", Path("/proc/self/status").read_text())[1], 16)
    return mask & 0x7FFFFFFF  # glibc takes the next ones when a thread starts


before = caught_signals()
context = gradwire.Context(transport="ucx")
assert (context.ranks, context.info.transport) == (2, "ucx")
assert caught_signals() == before

# UCX sends the first with its header, and the second by rendezvous.
for count in (3, 1 << 20):
    values = np.arange(count, dtype=np.float64) * (context.rank + 1)
    context.world.all_reduce(values)
    np.testing.assert_array_equal(values, 3.0 * np.arange(count))

maps = Path("/proc/self/maps").read_text()
loaded = {Path(path) for path in re.findall(r"/.*/libuc[mpst]\.so.*", maps)}
owners = {"pip" if path.is_relative_to(Path(sys.prefix).resolve()) else "system" for path in loaded}
assert len(loaded) == 4 and owners == {sys.argv[1]}, loaded
print(f"summed over the UCX of {sys.argv[1]}")
