"""The test device's controls, as tests/gpu/device/controls.h declares them."""

import ctypes
import os
from ctypes import CFUNCTYPE, PYFUNCTYPE, c_bool, c_int, c_int64, c_size_t, c_void_p

#: Not 0, so that a forgotten index shows. Ranks share it unless there are cards for all.
CARD = 1 + int(os.environ.get("RANK", 0)) % max(int(os.environ.get("TEST_DEVICE_CARDS", 0)) - 1, 1)
Body = CFUNCTYPE(None, c_void_p)


class Counts(ctypes.Structure):
    """test_device_counts."""

    _fields_ = tuple(
        (name, c_int64)
        for name in (
            *("bytes", "peak_bytes", "pinned_bytes", "streams", "events"),
            *("allocations", "launches", "copies", "waits", "queries"),
            *("copied_bytes", "contexts", "host_waits", "mappings"),
        )
    )


class _Controls(ctypes.Structure):
    """Queued work needs the GIL, so only a call that can never wait for a stream may keep it."""

    _fields_ = (
        ("counts", CFUNCTYPE(Counts)),
        ("reset_peak", c_void_p),
        ("enqueue", CFUNCTYPE(c_bool, c_int, c_int64, Body, c_void_p)),
        ("owner", PYFUNCTYPE(c_int, c_void_p, c_size_t)),
        *((name, c_void_p) for name in ("drop", "report_early", "fail", "break_down")),
        ("select", CFUNCTYPE(None, c_int)),
        ("new_stream", CFUNCTYPE(c_int64, c_int)),
        ("delay", CFUNCTYPE(None, c_int, c_int64, c_int)),
        ("finish", CFUNCTYPE(None, c_int, c_int64)),
        ("allocate", CFUNCTYPE(c_void_p, c_int, c_int64, c_size_t)),
        ("free", CFUNCTYPE(None, c_int, c_int64, c_void_p)),
        ("open_memory", CFUNCTYPE(None, c_bool)),
        ("synchronize_with_lock", CFUNCTYPE(None)),
        ("mark", CFUNCTYPE(c_void_p, c_int, c_int64)),
        ("wait", CFUNCTYPE(None, c_int, c_int64, c_void_p)),
        ("is_reached", CFUNCTYPE(c_bool, c_void_p)),
        ("forget", CFUNCTYPE(None, c_void_p)),
        ("finish_all", CFUNCTYPE(None)),
    )


#: Null until `open_device`, so that a process without the test device can import this package.
controls = _Controls()


def open_device():
    found = _Controls.in_dll(ctypes.CDLL(os.environ["GRADWIRE_CUDA_MODULE"]), "test_device")
    ctypes.pointer(controls)[0] = found
    controls.select(CARD)


def counts():
    """What this process has asked of the test device so far, through torch or the library."""
    return controls.counts()
