"""Wraps models and optimizers as a DeepSpeed configuration says, and saves them."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from .. import torch as gwt
from ..context import default_context
from ..errors import StateError, UnsupportedError
from ..torch._agreement import all_or_none
from ..torch._replica.param_info import info_of
from ..torch.optim._adopt import adopt, can_adopt, load_whole_state
from ..torch.optim._members import weights_in
from .config import Config, refuse
from .keys import ZERO
from .loss_scaler import LossScaler
from .saving import Saving
from .stepper import Stepper
from .weights import cast_weights, keep_wrapper, wrapper_of

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_DTYPES["bfp16"] = torch.bfloat16
_VALUES = "gradwire.setup"
OWN_FOLDER, MANIFEST = "gradwire", "gradwire-manifest.json"


def own_state_in(folder: str | os.PathLike[str], stock_file: str) -> Path | None:
    """Our part of a framework's checkpoint. `save_into` removes `stock_file`, so if that is there
    the stock framework has saved over it since."""
    own = Path(folder, OWN_FOLDER)
    return own if (own / MANIFEST).exists() and not Path(folder, stock_file).exists() else None


def _has_sparse(module: nn.Module) -> bool:
    tables = (each for each in module.modules() if isinstance(each, nn.Embedding | nn.EmbeddingBag))
    return any(each.sparse for each in tables)


class Setup:
    """`precision` is "fp16", "bf16" or None. If the configuration has its key, weights get that
    type and float32 masters, as in DeepSpeed. Else, or for an optimizer not ours, it is autocast.

    `clips_before_step` is for frameworks whose programs clip by a call of their own. Stage 1 could
    not do that, so it then shards gradients too.
    """

    def __init__(
        self,
        config: Config,
        device: torch.device,
        precision: str | None,
        *,
        clips_before_step: bool = False,
        scaler: LossScaler | None = None,
    ) -> None:
        self.config, self.device, self.precision = config, device, precision
        self.stage = 2 if config.stage == 1 and clips_before_step else config.stage
        self.casts_weights = precision is not None and f"{precision}.enabled" in config
        self.scaler = None
        if precision == "fp16":
            self.scaler = LossScaler.of(config) if self.casts_weights else scaler or LossScaler()
        on_gpu = device.type == "cuda"
        self.offloads_state = on_gpu and config[f"{ZERO}.offload_optimizer.device"] == "cpu"
        self.offloads_weights = on_gpu and config[f"{ZERO}.offload_param.device"] == "cpu"
        self._has_sparse = False
        self.saving = Saving()

    @property
    def dtype(self) -> torch.dtype | None:
        return _DTYPES[self.precision] if self.precision else None

    def can_adopt(self, optimizer: torch.optim.Optimizer) -> bool:
        return can_adopt(optimizer, has_sparse=self._has_sparse)

    def expect(self, module: nn.Module, optimizers: Iterable[torch.optim.Optimizer]) -> None:
        """Before `wrap`: gives up what these optimizers cannot do, if the results stay the same."""
        self._has_sparse |= _has_sparse(module)
        if wrapper_of(module) is not None:
            self.stage = 3
        for each in optimizers:
            if self.can_adopt(each):
                continue
            if self.stage == 3 or self.offloads_state:
                raise self._refuse(each)
            if self.stage:
                warnings.warn(
                    f"Gradwire has no rule for {type(each).__name__}, so each rank keeps all of "
                    "its state and gradients, as at stage 0",
                    stacklevel=2,
                )
            self.stage, self.casts_weights = 0, False

    def _refuse(self, optimizer: torch.optim.Optimizer) -> UnsupportedError:
        return UnsupportedError(
            f"Gradwire has no rule for this {type(optimizer).__name__}, so it cannot shard or "
            "offload it, or give it float32 masters: use Adam, AdamW, SGD, Adagrad, Lion or Muon, "
            "or stage 0 with float32 weights"
        )

    def convert(self, module: nn.Module) -> None:
        """To the weights' type, and to the device unless sharding will move it there."""
        if self.casts_weights and self.dtype:
            cast_weights(module, self.dtype)
        if self.stage < 3:
            module.to(self.device)
        wanted = self.config["communication_data_type"]
        types = {each.dtype for each in module.parameters() if each.requires_grad}
        if wanted == "fp16" and types and torch.float16 not in types:
            raise refuse("communication_data_type", wanted)

    def full_sharding(self) -> dict[str, Any]:
        """The arguments of FullyShardedDataParallel, at stage 2 or 3."""
        if self.stage == 2:
            return {"shard_weights": False}
        ranks = self.config[f"{ZERO}.mics_shard_size"]
        return {
            "device": self.device,
            "shard_ranks": ranks if ranks > 0 else None,
            "offload_weights": self.offloads_weights,
        }

    @property
    def accumulate_dtype(self) -> torch.dtype:
        return _DTYPES[self.config["data_types.grad_accum_dtype"] or "fp32"]

    @property
    def wire_dtype(self) -> torch.dtype | None:
        is_narrow = self.config["communication_data_type"] in ("bf16", "bfp16")
        return torch.bfloat16 if is_narrow else None

    def wrap(self, module: nn.Module, **options: Any) -> gwt.DistributedDataParallel:
        """`options` are for DistributedDataParallel. Collective."""
        if (kept := wrapper_of(module)) is not None:
            return kept
        self.convert(module)
        if self.stage < 2:
            return gwt.DistributedDataParallel(
                module,
                accumulate_dtype=self.accumulate_dtype,
                wire_dtype=self.wire_dtype,
                **options,
            )
        model = gwt.FullyShardedDataParallel(
            module, wire_dtype=self.wire_dtype, **self.full_sharding()
        )
        if self.stage == 3:
            keep_wrapper(model)
        if (sharded := model._replica.sharded) and sharded.weights.is_scattered:
            # By these marks, Hugging Face's generate() goes on until all ranks have finished.
            for each in module.modules():
                if hasattr(type(each), "generate"):
                    vars(each).update(_is_fsdp_managed_module=True, _fsdp_use_orig_params=True)
        return model

    def stepper(self, optimizer: torch.optim.Optimizer, max_norm: float | None) -> Stepper:
        """Makes the optimizer one of ours if it can be. Its model must be wrapped already.

        With a `max_norm` of infinity the norm is only measured.
        """
        if not self.can_adopt(optimizer):
            if self.stage or self.offloads_state or self.casts_weights:
                raise self._refuse(optimizer)
            return Stepper(optimizer, max_norm, self.scaler, self.saving)
        if self.stage and not any(map(info_of, weights_in(optimizer.param_groups))):
            raise StateError("a sharded optimizer must be prepared with its model, or after it")
        adopt(
            optimizer,
            max_grad_norm=max_norm or (math.inf if self.scaler else None),
            loss_scale=self.scaler and self.scaler.scale,
            shard=self.stage > 0,
            offload=self.offloads_state and not (self.offloads_weights and self.stage == 3),
        )
        return Stepper(optimizer, max_norm, self.scaler, self.saving)

    def scale(self, loss: torch.Tensor) -> torch.Tensor:
        return self.scaler.multiply(loss) if self.scaler else loss

    def save(
        self,
        folder: str | os.PathLike[str],
        model: nn.Module,
        optimizers: Sequence[torch.optim.Optimizer],
        values: dict[str, Any] | None = None,
        **options: bool,
    ) -> None:
        """As gwt.save, with the loss scale, and with optimizers that are not ours. Collective."""
        ours = [each for each in optimizers if isinstance(each, gwt.optim.Optimizer)]
        others = [each.state_dict() for each in optimizers if each not in ours]
        own = {"optimizers": others, "scaler": self.scaler and self.scaler.state_dict()}
        with all_or_none(default_context().world, "saving"):
            self.saving.wait()
            os.makedirs(Path(folder).parent, exist_ok=True)
        values = {**(values or {}), _VALUES: own}
        self.saving.follow(gwt.save(folder, model, *ours, values=values, **options))

    def save_into(
        self,
        folder: str,
        stock_file: str,
        model: nn.Module,
        optimizers: Sequence[Any],
        *,
        background: bool,
    ) -> None:
        """In a framework's checkpoint, in place of `stock_file`. Collective."""
        self.save(Path(folder, OWN_FOLDER), model, optimizers, background=background)
        with all_or_none(world := default_context().world, "saving"):
            if world.rank == 0:
                Path(folder, stock_file).unlink(missing_ok=True)

    def load(
        self,
        folder: str | os.PathLike[str],
        model: nn.Module,
        optimizers: Sequence[torch.optim.Optimizer],
        *,
        strict: bool = True,
    ) -> dict[str, Any]:
        """Returns the values. With no optimizers, it loads only the weights. Collective."""
        ours = [each for each in optimizers if isinstance(each, gwt.optim.Optimizer)]
        values = gwt.load(folder, model, *ours, strict=strict)
        own = values.pop(_VALUES, {"optimizers": [], "scaler": None})
        others = [each for each in optimizers if each not in ours]
        if len(others) > len(own["optimizers"]):
            raise StateError(f"{folder} has no state for a {type(others[-1]).__name__}")
        for each, state in zip(others, own["optimizers"], strict=False):
            each.load_state_dict(state)
        for each in ours if not self.scaler else ():
            each._set_scaler((1.0, 0, 0))  # the saved run may have had a scale
        if optimizers and self.scaler and own["scaler"]:
            self.scaler.load_state_dict(own["scaler"])
        return values


def load_torch_state(optimizer: torch.optim.Optimizer, state_dict: dict[str, Any]) -> None:
    """For a checkpoint that the stock framework wrote."""
    if isinstance(optimizer, gwt.optim.Optimizer):
        load_whole_state(optimizer, state_dict)
    else:
        optimizer.load_state_dict(state_dict)
