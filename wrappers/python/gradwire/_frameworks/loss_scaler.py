"""The loss scale of float16 training. It has DeepSpeed's hysteresis, which GradScaler lacks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from ..errors import DivergedError, StateError
from .config import Config

_LARGEST = torch.finfo(torch.float32).max


@dataclass
class LossScaler:
    """The defaults are those of torch's GradScaler."""

    scale: float = 65536.0
    window: int = 2000  #: clean steps before it grows
    growth: float = 2.0
    backoff: float = 0.5
    is_dynamic: bool = True
    late_steps: int = 0  #: added to the window, after an overflow and at the start
    least: float = 0.0
    hysteresis: int = 1  #: the overflow from which on it falls
    is_consecutive: bool = False  #: each clean step forgives the overflows so far

    def __post_init__(self) -> None:
        self._used: float | None = None
        self._overflows, self._clean = 0, -self.late_steps

    @classmethod
    def of(cls, config: Config) -> LossScaler:
        fixed = config["fp16.loss_scale"]
        return cls(
            fixed or min(2.0 ** min(config["fp16.initial_scale_power"], 128), _LARGEST),
            is_dynamic=not fixed,
            window=max(config["fp16.loss_scale_window"], 1),
            late_steps=1,
            least=config["fp16.min_loss_scale"],
            hysteresis=config["fp16.hysteresis"],
            is_consecutive=config["fp16.consecutive_hysteresis"],
        )

    def multiply(self, loss: torch.Tensor) -> torch.Tensor:
        self._used = self.scale
        return loss.float() * self.scale

    @property
    def used(self) -> float:
        """By the last backward pass."""
        if self._used is None:
            raise StateError(
                "in fp16 the loss must be scaled: call the engine's or the accelerator's "
                "backward(loss), not loss.backward()"
            )
        return self._used

    def update(self, overflowed: bool) -> None:
        if not self.is_dynamic:
            return
        if overflowed:
            self._overflows, self._clean = self._overflows + 1, -self.late_steps
            if self._overflows < self.hysteresis:
                return
            if self.scale <= self.least:
                raise DivergedError(
                    f"gradients overflow at the lowest loss scale, {self.least:g}: the run has "
                    "diverged, or needs bf16"
                )
            self.scale = max(self.scale * self.backoff, self.least)
            return
        self._clean += 1
        grows = self._clean >= self.window
        if grows or self.is_consecutive:
            self._overflows = 0
        if grows:
            self.scale, self._clean = min(self.scale * self.growth, _LARGEST), 0

    def state_dict(self) -> dict[str, Any]:
        return {"scale": self.scale, "overflows": self._overflows, "clean": self._clean}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self.is_dynamic:
            self.scale, self._overflows = state["scale"], state["overflows"]
            self._clean = state["clean"]
