"""Finds the backend by name in torch 2.13, which does not read `torch.distributed.backends`.

Every `import torch` runs this file, and fails if it does. So the wheel has it as the top-level
module `_gradwire_autoload`, and nothing else of Gradwire is imported until a program names it.
"""

import contextlib
import importlib
import sys
from typing import Any


def install() -> None:
    """Registering the backend now would change how torch sets up groups such as "cpu:gloo"."""
    with contextlib.suppress(Exception):  # a build of torch may have no torch.distributed
        dist: Any = sys.modules["torch.distributed"]
        dist.is_gradwire_available = lambda: True  # what is_backend_available looks for
        names = dist.Backend
        parse = names.__new__

        def import_and_parse(cls: type, name: Any) -> Any:
            if isinstance(name, str) and "gradwire" in name.lower():
                importlib.import_module("gradwire.torch.backend")
            return parse(cls, name)

        names.__new__ = staticmethod(import_and_parse)
