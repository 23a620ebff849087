"""Drop-ins for torch.optim. Each takes dense and sparse gradients, and steps in one fused pass.

`foreach` and `fused` are accepted, since they choose between implementations of one result.
"""

from __future__ import annotations

from typing import Any

from torch.optim.optimizer import ParamsT

from ._optimizer import Optimizer, Report
from ._rules import defaults_of

__all__ = [
    "SGD", "Adagrad", "Adam", "AdamW", "Lion", "Optimizer", "Report", "RowwiseAdagrad",
    "SparseAdam",
]  # fmt: skip

_HINTS = ("foreach", "fused", "capturable", "differentiable")


def _defaults(rule: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Those of a constructor's arguments that belong in each parameter group."""
    return {key: arguments[key] for key in (*defaults_of(rule), *_HINTS) if key in arguments}


class Adam(Optimizer):
    """As torch.optim.Adam."""

    _RULE = "Adam"

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(params, _defaults(self._RULE, locals()), **options)


class AdamW(Adam):
    """As torch.optim.AdamW."""

    _RULE = "AdamW"

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(
            params, lr, betas, eps, weight_decay, amsgrad, decoupled_weight_decay=True, **options
        )


class SparseAdam(Optimizer):
    """As torch.optim.SparseAdam, which adds `eps` before the bias correction."""

    _RULE = "SparseAdam"

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(params, _defaults(self._RULE, locals()), **options)


class SGD(Optimizer):
    """As torch.optim.SGD, except that momentum moves only the rows that a sparse gradient has."""

    _RULE = "SGD"

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__(params, _defaults(self._RULE, locals()), **options)


class Adagrad(Optimizer):
    """As torch.optim.Adagrad."""

    _RULE = "Adagrad"

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__(params, _defaults(self._RULE, locals()), **options)


class RowwiseAdagrad(Adagrad):
    """Adagrad for tables, with one sum for each row: that of its gradient's mean square."""

    _RULE = "RowwiseAdagrad"


class Lion(Optimizer):
    """Steps by the sign of the momentum, with decoupled weight decay."""

    _RULE = "Lion"

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-4,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(params, _defaults(self._RULE, locals()), **options)
