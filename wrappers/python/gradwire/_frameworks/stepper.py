"""Clips and steps an optimizer under a loss scale, whether it is one of ours or not."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch

from ..torch.optim import Optimizer
from ..torch.optim._members import weights_in
from ..torch.parallel._clipping import clip_gradients
from .loss_scaler import LossScaler
from .saving import Saving


def clip(
    parameters: Iterable[torch.Tensor], max_norm: float, order: float, scaler: LossScaler | None
) -> torch.Tensor:
    """Clips now, and returns the norm, both as they are without the loss scale. Collective."""
    return clip_gradients(parameters, max_norm, order, scaler.used if scaler else 1.0)


class Stepper:
    """Ours unscale, clip and skip in their own pass. For any other, that is done here first."""

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        max_norm: float | None,
        scaler: LossScaler | None,
        saving: Saving,
    ) -> None:
        self._saving = saving
        self.optimizer, self.max_norm, self.scaler = optimizer, max_norm, scaler
        self.skipped = False
        self.norm: float | None = None  #: of the last step, if it was measured

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        self._saving.poll()
        optimizer, scaler = self.optimizer, self.scaler
        if not isinstance(optimizer, Optimizer) and not (scaler or self.max_norm):
            return optimizer.step(closure)  # which may call it several times
        with torch.enable_grad():
            loss = closure() if closure else None
        if isinstance(optimizer, Optimizer):
            if scaler:
                optimizer._set_scaler((scaler.used, 0, 0))
            optimizer.step()
            self.skipped, self.norm = (report := optimizer.report).skipped, report.grad_norm
        else:
            self._step_foreign()
        if scaler:
            scaler.update(self.skipped)
        return loss

    def _step_foreign(self) -> None:
        parameters = weights_in(self.optimizer.param_groups)
        self.norm = float(clip(parameters, self.max_norm or math.inf, 2.0, self.scaler))
        self.skipped = not math.isfinite(self.norm)
        if self.skipped:
            return
        for each in parameters if self.scaler else ():
            if each.grad is not None:
                each.grad.div_(self.scaler.used)  # type: ignore[union-attr]
        self.optimizer.step()
