"""Loads gradwire.torch's C extension. It imports no torch, so that `gradwire info` can ask too."""

import importlib.machinery
import sys
import sysconfig
from pathlib import Path
from types import ModuleType

from . import native
from ._library import library_path
from .errors import UnavailableError

_NAME, _FILE, _INTERFACE = "gradwire_torch", "gradwire-torch.so", 4


def load() -> ModuleType:
    """Raises UnavailableError, with the reason, if there is none that this Python can use."""
    if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise UnavailableError("it needs CPython with its GIL")
    if "/" not in library_path():  # the current folder is no place to load code from
        raise UnavailableError("it is looked for beside the library, whose folder is not known")
    path = Path(library_path()).with_name(_FILE).absolute()
    if not path.exists():
        raise UnavailableError(f"there is no {path}; building it needs Python.h (python3-dev)")
    native.gw_version()  # the extension binds to the library that is loaded
    loader = importlib.machinery.ExtensionFileLoader(_NAME, str(path))
    try:
        module = loader.create_module(
            importlib.machinery.ModuleSpec(_NAME, loader, origin=loader.path)
        )
    except ImportError as error:
        raise UnavailableError(str(error)) from error
    if module.INTERFACE != _INTERFACE:
        raise UnavailableError(f"{path} is from another version of Gradwire")
    return module
