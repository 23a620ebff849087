"""DeepSpeed's warm-up schedules. Its counter starts at -1, so two steps have the lowest rate."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from torch.optim import Optimizer

from ..errors import ArgumentError

Rates = float | Sequence[float]  #: one for all groups, or one for each


class WarmupLR:
    """Rises from `warmup_min_lr` to `warmup_max_lr`, by default the optimizer's, and stays."""

    def __init__(
        self,
        optimizer: Optimizer,
        warmup_min_lr: Rates = 0.0,
        warmup_max_lr: Rates | None = None,
        warmup_num_steps: int = 1000,
        warmup_type: str = "log",
        last_batch_iteration: int = -1,
    ) -> None:
        if warmup_type not in ("log", "linear"):
            raise ArgumentError(f'warmup_type is {warmup_type!r}, but must be "log" or "linear"')
        if not warmup_num_steps > 0:
            raise ArgumentError(f"warmup_num_steps is {warmup_num_steps}, but must be positive")
        self.optimizer, self._is_linear = optimizer, warmup_type == "linear"
        self._warmup = max(warmup_num_steps, 2)
        own = [float(group["lr"]) for group in optimizer.param_groups]
        self._lowest = self._for_each_group(warmup_min_lr, "warmup_min_lr")
        highest = own if warmup_max_lr is None else warmup_max_lr
        self._highest = self._for_each_group(highest, "warmup_max_lr")
        self.step(last_batch_iteration)

    def _for_each_group(self, rates: Rates, name: str) -> list[float]:
        count = len(self.optimizer.param_groups)
        found = list(rates) if isinstance(rates, Sequence) else [rates] * count
        if len(found) != count:
            raise ArgumentError(f"{name} has {len(found)} rates for {count} parameter groups")
        return found

    def _ramp(self, at: int) -> float:
        return at / self._warmup if self._is_linear else math.log(at + 1, self._warmup)

    def _share(self, at: int) -> float:
        """How far the rate is from the lowest to the highest."""
        return self._ramp(at) if at < self._warmup else 1.0

    def get_lr(self) -> list[float]:
        at = self.last_batch_iteration
        share = self._share(at) if at >= 0 else 0.0
        pairs = zip(self._lowest, self._highest, strict=True)
        return [low + (high - low) * share for low, high in pairs]

    get_last_lr = get_lr

    def step(self, last_batch_iteration: int | None = None) -> None:
        if last_batch_iteration is None:
            last_batch_iteration = self.last_batch_iteration + 1
        self.last_batch_iteration: int = last_batch_iteration
        for group, rate in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
            group["lr"] = rate

    def state_dict(self) -> dict[str, Any]:
        return {"last_batch_iteration": self.last_batch_iteration}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step(state["last_batch_iteration"])


class WarmupDecayLR(WarmupLR):
    """Then falls in a line, to `warmup_min_lr` at `total_num_steps`."""

    def __init__(
        self,
        optimizer: Optimizer,
        total_num_steps: int,
        warmup_min_lr: Rates = 0.0,
        warmup_max_lr: Rates = 0.001,
        warmup_num_steps: int = 1000,
        warmup_type: str = "log",
        last_batch_iteration: int = -1,
    ) -> None:
        self._total = total_num_steps
        rest = warmup_num_steps, warmup_type, last_batch_iteration
        super().__init__(optimizer, warmup_min_lr, warmup_max_lr, *rest)

    def _share(self, at: int) -> float:
        if at < self._warmup:
            return self._ramp(at)
        return max(0, (self._total - at) / max(1, self._total - self._warmup))


class WarmupCosineLR(WarmupLR):
    """Rises to the optimizer's rate, then falls along a cosine. Both ratios are of that rate."""

    def __init__(
        self,
        optimizer: Optimizer,
        total_num_steps: int,
        warmup_min_ratio: float = 0.0,
        warmup_num_steps: int = 1000,
        cos_min_ratio: float = 0.0001,
        warmup_type: str = "log",
        last_batch_iteration: int = -1,
    ) -> None:
        self._total, self._first, self._last = total_num_steps, warmup_min_ratio, cos_min_ratio
        super().__init__(optimizer, 0.0, None, warmup_num_steps, warmup_type, last_batch_iteration)

    def _share(self, at: int) -> float:
        if at < self._warmup:
            return self._first + (1 - self._first) * self._ramp(at)
        done = min(1, (at - self._warmup + 1) / max(1, self._total - self._warmup))
        return self._last + (1 - self._last) * (1 + math.cos(math.pi * done)) / 2
