"""What the library is, and what it would use on this machine."""

from dataclasses import dataclass

from . import abi, native
from ._convert import filled, record
from ._library import library_path


@dataclass(frozen=True)
class Backend:
    name: str
    available: bool
    detail: str  #: its version, or why it is missing


@dataclass(frozen=True)
class LibraryInfo:
    path: str
    version: str
    isa: str
    threads: int
    backends: tuple[Backend, ...]


def _backend(index: int) -> Backend:
    info = filled(abi.gw_backend_info, native.gw_backend_describe, index)
    return record(Backend, info, available=bool(info.available))


def library_info() -> LibraryInfo:
    """What `gradwire info` prints. It loads each back end to find out."""
    info = filled(abi.gw_library_info, native.gw_library_describe)
    backends = tuple(map(_backend, range(info.backends)))
    return record(LibraryInfo, info, path=library_path(), backends=backends)
