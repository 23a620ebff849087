"""Drop-ins for torch.optim. Each takes dense and sparse gradients, and steps in one fused pass.

A class names the library's rule and its state arrays, and its signature gives the defaults.
`foreach` and `fused` are accepted, since they choose between implementations of one result.
"""

from __future__ import annotations

from typing import Any

from torch.optim.optimizer import ParamsT

from ._optimizer import Optimizer, Report

__all__ = [
    "SGD", "Adagrad", "Adam", "AdamW", "Lion", "Muon", "Optimizer", "Report", "RowwiseAdagrad",
    "SparseAdam",
]  # fmt: skip

_ADAM_STATE = "exp_avg", "exp_avg_sq", "max_exp_avg_sq"


class Adam(Optimizer, rule="adam", state=_ADAM_STATE):
    """As torch.optim.Adam."""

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
        super().__init__(params, self._defaults_in(locals()), **options)


class AdamW(Adam, rule="adamw", state=_ADAM_STATE, decoupled_weight_decay=True):
    """As torch.optim.AdamW."""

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


class SparseAdam(Optimizer, rule="sparse_adam", state=_ADAM_STATE[:2]):
    """As torch.optim.SparseAdam, which adds `eps` before the bias correction."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(params, self._defaults_in(locals()), **options)


class SGD(Optimizer, rule="sgd", state=("momentum_buffer",)):
    """As torch.optim.SGD, except that momentum moves only the rows that a sparse gradient has."""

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
        super().__init__(params, self._defaults_in(locals()), **options)


class Adagrad(Optimizer, rule="adagrad", state=("sum",)):
    """As torch.optim.Adagrad."""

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
        super().__init__(params, self._defaults_in(locals()), **options)


class RowwiseAdagrad(Adagrad, rule="rowwise_adagrad", state=("sum",)):
    """Adagrad for tables, with one sum for each row: that of its gradient's mean square."""


class Lion(Optimizer, rule="lion", state=("exp_avg",)):
    """Steps by the sign of the momentum, with decoupled weight decay."""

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
        super().__init__(params, self._defaults_in(locals()), **options)


class Muon(Optimizer, rule="muon", state=("momentum_buffer",)):
    """As torch.optim.Muon, but in float32, and for stacks of matrices and for filters too.

    Each matrix is a tensor's last `matrix_dimensions`: by default two of three, and else all.
    With `transposed`, one of two dimensions is [inputs, outputs], as in GPT-2's layers.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
        *,
        matrix_dimensions: int | None = None,
        transposed: bool = False,
        maximize: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(params, self._defaults_in(locals()), **options)
