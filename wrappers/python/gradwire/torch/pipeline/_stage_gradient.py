"""Keeps torch's clipping and loss scaling off gradients of which a rank has only its stages'."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from ...errors import UnsupportedError


def _is_clipping() -> bool:
    frame = inspect.currentframe()
    while frame is not None and (frame.f_globals.get("__name__"), frame.f_code.co_name) != (
        "torch.nn.utils.clip_grad",
        "clip_grad_norm_",
    ):
        frame = frame.f_back
    return frame is not None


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
        with torch._C.DisableTorchFunctionSubclass():
            if name in ("__deepcopy__", "__reduce_ex__", "__repr__"):
                arguments = tree_map_only(cls, torch.Tensor.detach, arguments)
            return function(*arguments, **named or {})


def mark_gradients(parameters: Iterable[torch.Tensor]) -> None:
    for weights in parameters:
        if type(gradient := weights.grad) is torch.Tensor and gradient.layout == torch.strided:
            weights.grad = gradient.as_subclass(StageGradient)


def unmark_gradients(parameters: Iterable[torch.Tensor]) -> None:
    with torch._C.DisableTorchFunctionSubclass():
        for weights in parameters:
            if isinstance(gradient := weights.grad, StageGradient):
                weights.grad = gradient.detach()
