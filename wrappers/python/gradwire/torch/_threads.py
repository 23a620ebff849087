"""Runs the library's kernels on torch's OpenMP threads.

After an operator those spin for a while, so threads of the library's own would compete with them.
"""

import ctypes
import functools
import os
import threading

import torch

from . import _extension
from ._compat import core_library

_FUNCTIONS = "GOMP_parallel", "omp_get_max_threads", "omp_get_thread_num"
_importer, _this_thread = os.getpid(), threading.local()


@functools.cache
def _openmp() -> list[int | None]:
    """Looked up from torch's own library, since a process may hold several runtimes."""
    library = ctypes.CDLL(core_library)
    return [ctypes.cast(library[name], ctypes.c_void_p).value for name in _FUNCTIONS]


def lend_threads() -> None:
    """Holds for the calling thread from now on. A forked child cannot use its parent's threads."""
    if hasattr(_this_thread, "has_lent"):
        return
    _this_thread.has_lent = True
    if os.getpid() == _importer and torch.backends.openmp.is_available() and _extension.loaded:
        torch.get_num_threads()  # which gives this thread's team the size that the program chose
        _extension.loaded.lend_threads(*_openmp())
