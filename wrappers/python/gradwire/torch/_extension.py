"""The optional C extension, which does the work for each tensor in the common cases.

extension/extension.h documents its functions.
"""

from __future__ import annotations

from types import ModuleType

import torch

from .._extension import load
from .._library import last_error
from ..errors import Error


def _load() -> ModuleType | None:
    kinds = torch.Tensor, torch.nn.Parameter, torch.strided, torch.int8, torch.uint8
    try:
        module = load()
        module.link(getattr(torch.Tensor, "__dlpack_c_exchange_api__", None), last_error, *kinds)
    except (ValueError, Error):  # the first: this torch has no DLPack table that we can use
        return None
    return module


loaded: ModuleType | None


def __getattr__(name: str) -> ModuleType | None:
    """Sets `loaded` on first use, which is when the library is opened too."""
    if name != "loaded":
        raise AttributeError(name)
    global loaded
    loaded = _load()
    return loaded
