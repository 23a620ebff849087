"""Sums an array over the ranks through cffi, without Gradwire's Python package.

gradwire run -n 2 python3 sums.py
"""

import subprocess
from pathlib import Path

import cffi  # type: ignore[import-untyped]


def installed(variable: str) -> Path:
    command = ["pkg-config", f"--variable={variable}", "gradwire"]
    return Path(subprocess.check_output(command, text=True).strip())


ffi = cffi.FFI()
ffi.cdef(installed("cdef").read_text())
gw = ffi.dlopen(str(installed("libdir") / "libgradwire.so.0"))


def check(status: int) -> None:
    if status != gw.GW_OK:
        raise RuntimeError(ffi.string(gw.gw_last_error()).decode())


context, world, tensor = (ffi.new(f"gw_{kind} **") for kind in ("context", "group", "tensor"))
job = ffi.new("gw_context_info *", {"size": ffi.sizeof("gw_context_info")})
check(gw.gw_context_create(ffi.NULL, context))
check(gw.gw_context_describe(context[0], job))
check(gw.gw_context_world(context[0], world))

values = ffi.new("double[]", [job.rank + 1, 10 * (job.rank + 1)])
check(gw.gw_tensor_wrap(values, gw.GW_FLOAT64, 1, [len(values)], ffi.NULL, ffi.NULL, tensor))
check(gw.gw_all_reduce(world[0], tensor[0], gw.GW_SUM, gw.GW_STREAM_NONE, ffi.NULL))
print(f"rank {job.rank}: sums {values[0]:g} {values[1]:g}")

for handle in (tensor, world, context):
    check(gw.gw_release(handle[0]))
