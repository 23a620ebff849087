"""What the library is, and what it would use on this machine."""

import os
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
class Setting:
    name: str  #: an environment variable, such as "GRADWIRE_TIMEOUT"
    value: str  #: the one in force; a secret is "hidden"
    is_set: bool  #: if not, the value is the default


@dataclass(frozen=True)
class LibraryInfo:
    path: str
    version: str
    isa: str
    threads: int
    backends: tuple[Backend, ...]
    settings: tuple[Setting, ...]


def _backend(index: int) -> Backend:
    info = filled(abi.gw_backend_info, native.gw_backend_describe, index)
    return record(Backend, info, available=bool(info.available))


def _setting(index: int) -> Setting:
    info = filled(abi.gw_setting_info, native.gw_setting_describe, index)
    return record(Setting, info, value=os.fsdecode(info.value or b""), is_set=bool(info.is_set))


def library_info() -> LibraryInfo:
    """What `gradwire info` prints. It loads each back end to find out. A wrong setting raises."""
    info = filled(abi.gw_library_info, native.gw_library_describe)
    backends = tuple(map(_backend, range(info.backends)))
    settings = tuple(map(_setting, range(info.settings)))
    return record(LibraryInfo, info, path=library_path(), backends=backends, settings=settings)
