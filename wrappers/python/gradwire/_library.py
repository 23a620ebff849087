"""Finds and loads the C library on first use."""

import contextlib
import ctypes
import functools
import os
import sys
from pathlib import Path
from typing import Any

from . import abi
from .errors import BY_STATUS, ArgumentError, Error, UnavailableError

_SONAME = "libgradwire.so.0"
_REMEDY = (
    "Install the package with pip, which builds the library too; or run `make install` and "
    "`ldconfig`; or set GRADWIRE_LIBRARY to the path of libgradwire.so."
)


def library_path() -> str:
    """What to open: $GRADWIRE_LIBRARY, else the package's own copy, else the soname."""
    if chosen := os.environ.get("GRADWIRE_LIBRARY"):
        return chosen
    package = Path(__file__).parent
    for folder in (package / "lib", package):
        for path in sorted(folder.glob("libgradwire.so*")):
            return str(path)
    return _SONAME


def _offer(variable: str, file: str) -> None:
    for folder in sys.path:
        if os.path.isfile(path := os.path.join(folder, file)):
            os.environ.setdefault(variable, os.path.abspath(path))
            return


def offer_pips_libraries() -> None:
    """Tells the C library where pip has put the back ends, which it opens if it needs them."""
    # Not libucx.load_library(), which would let UCX take over the process's signals.
    _offer("GRADWIRE_UCX_FALLBACK", "libucx/lib/libucp.so.0")
    # A process has one NCCL, so the library must load the one that PyTorch would.
    with contextlib.suppress(OSError):
        ctypes.CDLL("libnccl.so.2", os.RTLD_NOLOAD)
        return
    _offer("GRADWIRE_NCCL_LIBRARY", "nvidia/nccl/lib/libnccl.so.2")


@functools.cache
def _load() -> ctypes.CDLL:
    offer_pips_libraries()
    path = library_path()
    try:
        loaded = ctypes.CDLL(path)
        version = loaded.gw_version()
    except (OSError, AttributeError) as error:
        raise UnavailableError(f"cannot load the Gradwire library: {error}. {_REMEDY}") from None
    found = (version // 10000, version // 100 % 100)
    needed = (abi.GW_VERSION_MAJOR, abi.GW_VERSION_MINOR)
    if found[0] != needed[0] or found < needed:
        raise UnavailableError(
            f"{path} is Gradwire {found[0]}.{found[1]}, but this package needs "
            f"{needed[0]}.{needed[1]} or a later {needed[0]}.x. {_REMEDY}"
        )
    return loaded


class _Functions:
    """Looks each function up once; after that it is a plain attribute."""

    def __getattr__(self, name: str) -> Any:
        if name not in abi.SIGNATURES:
            raise AttributeError(name)
        try:
            function = _load()[name]
        except AttributeError:
            raise UnavailableError(
                f"{library_path()} is too old: it has no {name}. {_REMEDY}"
            ) from None
        function.restype, *arguments = abi.SIGNATURES[name]
        function.argtypes = arguments
        setattr(self, name, function)
        return function


library = _Functions()


def last_error(status: int) -> Error:
    """The exception for a call that has just failed on this thread."""
    return BY_STATUS.get(status, Error)(library.gw_last_error().decode(errors="replace"))


def out_of_range(name: str, value: int) -> Error:
    return ArgumentError(f"{name} is {value}, which is out of range")
