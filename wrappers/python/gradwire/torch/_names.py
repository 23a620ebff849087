"""The names that a model's own code gives its tensors."""

from __future__ import annotations

from collections.abc import Mapping

from torch import nn

_COMPILED = "_orig_mod."


def own_name(name: str) -> str:
    """Without what torch.compile adds."""
    return name.replace(f".{_COMPILED}", ".").removeprefix(_COMPILED)


def ignored_names(roots: Mapping[str, nn.Module]) -> set[str]:
    """Of the parameters and buffers that the user has marked as each rank's own."""
    return {
        own_name(prefix + name)
        for prefix, root in roots.items()
        for name in getattr(root, "_ddp_params_and_buffers_to_ignore", ())
    }
