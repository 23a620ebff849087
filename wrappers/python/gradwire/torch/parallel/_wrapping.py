"""What ties a wrapper and its model together."""

from __future__ import annotations

from typing import Any

from torch import nn


class Attached:
    """Keeps `value` alive for as long as a model, but stays out of the model's copies."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()


class PassesOnAttributes(nn.Module):
    """Falls back to the attributes of its `module`, such as `config` and `generate`."""

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name == "module" or name.startswith("_"):
                raise
            return getattr(self.module, name)
