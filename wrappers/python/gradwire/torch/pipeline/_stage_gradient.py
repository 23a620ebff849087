"""Refuses torch's clipping and loss scaling, which would see only this rank's stages."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Iterable
from typing import Any

import torch

from ...errors import UnsupportedError
from .._compat import DisableTorchFunctionSubclass, tree_map_only


def _is_clipping() -> bool:
    frames = traceback.walk_stack(inspect.currentframe())
    callers = ((each.f_globals.get("__name__"), each.f_code.co_name) for each, _ in frames)
    return ("torch.nn.utils.clip_grad", "clip_grad_norm_") in callers


class StageGradient(torch.Tensor):
    """A `.grad` between a pipeline's step and its optimizer's. In all else it is a plain tensor."""

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, arguments: Any = (), named: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "")
        if "non_finite_check" in name or ("norm" in name and _is_clipping()):
            raise UnsupportedError(
                "torch's clip_grad_norm_ and GradScaler would decide from one rank's stages alone: "
                "give a gwt.optim optimizer max_grad_norm or loss_scale in their place"
            )
        with DisableTorchFunctionSubclass():
            if name in ("__deepcopy__", "__reduce_ex__", "__repr__"):
                arguments = tree_map_only(cls, torch.Tensor.detach, arguments)
            return function(*arguments, **named or {})


def mark_gradients(parameters: Iterable[torch.Tensor]) -> None:
    for weights in parameters:
        if type(gradient := weights.grad) is torch.Tensor and gradient.layout == torch.strided:
            weights.grad = gradient.as_subclass(StageGradient)


def unmark_gradients(parameters: Iterable[torch.Tensor]) -> None:
    with DisableTorchFunctionSubclass():
        for weights in parameters:
            if isinstance(gradient := weights.grad, StageGradient):
                weights.grad = gradient.detach()
