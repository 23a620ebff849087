"""DeepSpeed's Adam optimizers, with its arguments. Their decay is decoupled by default."""

from __future__ import annotations

from torch.optim.optimizer import ParamsT

from ...errors import UnsupportedError
from ...torch.optim import Adam

__all__ = ["DeepSpeedCPUAdam", "FusedAdam"]


class FusedAdam(Adam):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        adam_w_mode: bool = True,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        set_grad_none: bool = True,
    ) -> None:
        if not bias_correction:
            raise UnsupportedError("Gradwire's Adam has no bias_correction=False")
        rest = lr, betas, eps, weight_decay, amsgrad
        super().__init__(params, *rest, decoupled_weight_decay=adam_w_mode)


class DeepSpeedCPUAdam(FusedAdam):
    """The configuration's "offload_optimizer" says whether its state is on the host."""

    def __init__(
        self,
        model_params: ParamsT,
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        adamw_mode: bool = True,
        fp32_optimizer_states: bool = True,
    ) -> None:
        rest = betas, eps, adamw_mode, weight_decay, amsgrad
        super().__init__(model_params, lr, bias_correction, *rest)
