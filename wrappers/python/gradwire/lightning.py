"""Gradwire under Lightning: `Trainer(strategy=Strategy(stage=2))`, or `strategy="gradwire"`."""

from __future__ import annotations

import copy
import os
import shutil
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import lightning.pytorch as pl
import torch
from lightning.pytorch.plugins import AsyncCheckpointIO, MixedPrecision
from lightning.pytorch.strategies import DDPStrategy, StrategyRegistry
from lightning.pytorch.strategies.strategy import _ForwardRedirection
from lightning.pytorch.trainer.states import TrainerFn
from lightning.pytorch.utilities.model_helpers import is_overridden

from . import torch as gwt
from ._frameworks.config import ACCUMULATION, Config, Source
from ._frameworks.keys import ZERO
from ._frameworks.loss_scaler import LossScaler
from ._frameworks.saving import Saving
from ._frameworks.setup import Setup, load_torch_state
from ._frameworks.stepper import Stepper, clip
from ._frameworks.weights import load_weights, loading_by_unit, wrapper_of
from .errors import ArgumentError, UnsupportedError
from .torch.optim._members import weights_in

__all__ = ["Strategy"]

_PRECISIONS = {"16-mixed": "fp16", "bf16-mixed": "bf16"}
_STATE, _SCALER = "gradwire_state", "gradwire_loss_scale"  #: keys of a checkpoint


def _states_of(filepath: Any) -> Path:
    return Path(f"{filepath}.gradwire")


class Strategy(DDPStrategy):
    """`config` is a DeepSpeed configuration, as a dict or a path. The rest is as in DDPStrategy.

    `stage`, `offload_optimizer` and `offload_parameters` stand for its keys. One that is absent or
    "auto" takes the Trainer's setting, and one that contradicts it is refused.
    """

    strategy_name = "gradwire"

    def __init__(
        self,
        config: Source | None = None,
        *,
        stage: int | None = None,
        offload_optimizer: bool = False,
        offload_parameters: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if self._ddp_comm_hook is not None:
            raise UnsupportedError("Gradwire has no communication hooks")
        self._forward_redirection = _ForwardRedirection()
        self._config, self._saving = Config(config), Saving()
        self._config.reconcile(f"{ZERO}.stage", stage, "stage")
        for name, is_wanted in (("optimizer", offload_optimizer), ("param", offload_parameters)):
            if is_wanted:
                self._config[f"{ZERO}.offload_{name}.device"] = "cpu"
        if self._config.stage not in range(4):
            raise ArgumentError(f"stage is {stage}, but must be from 0 to 3")
        for section in ("optimizer", "scheduler"):
            if self._config[f"{section}.type"]:
                raise UnsupportedError(
                    f"under Lightning the {section} is configure_optimizers()': remove "
                    f'"{section}" from the DeepSpeed configuration'
                )
        self._steppers: dict[torch.optim.Optimizer, Stepper] = {}

    # Setting up.

    def _make_setup(self, trainer: pl.Trainer) -> Setup:
        config, plugin = self._config, self.precision_plugin
        precision = _PRECISIONS.get(plugin.precision)
        config.reconcile_precision(precision or "no")
        config.reconcile(ACCUMULATION, trainer.accumulate_grad_batches, "accumulate_grad_batches")
        config.reconcile("gradient_clipping", trainer.gradient_clip_val, "gradient_clip_val")
        scaler = None
        if isinstance(plugin, MixedPrecision) and (given := plugin.scaler) is not None:
            factors = given.get_growth_factor(), given.get_backoff_factor()
            scaler = LossScaler(given.get_scale(), given.get_growth_interval(), *factors)
            plugin.scaler = None
        return Setup(config, self.root_device, precision, clips_before_step=True, scaler=scaler)

    def setup(self, trainer: pl.Trainer) -> None:
        module, is_fitting = self.lightning_module, trainer.state.fn == TrainerFn.FITTING
        assert self.accelerator is not None and module is not None
        self.accelerator.setup(trainer)
        if not hasattr(self, "_setup"):
            self._setup = self._make_setup(trainer)
            self._setup.saving = self._saving
        if is_fitting and self._layer_sync:
            self._layer_sync.apply(module)
        self.precision_plugin.convert_module(module)
        if is_fitting:
            self.setup_optimizers(trainer)
        self._setup.expect(module, self.optimizers if is_fitting else ())
        self.model = self._setup.wrap(module, **self._ddp_kwargs)
        module._device = self.root_device
        self.setup_precision_plugin()
        if not is_fitting:
            return
        is_set = trainer.gradient_clip_val is not None  # then Lightning clips, by the method below
        max_norm = None if is_set else self._config.given("gradient_clipping")
        self._steppers = {each: self._setup.stepper(each, max_norm) for each in self.optimizers}
        self.optimizers = self.optimizers  # which wraps each by its new class
        vars(self.precision_plugin).update(clip_grad_by_norm=self._clip_by_norm)
        if self._setup.scaler or self._setup.stage:
            vars(self.precision_plugin).update(clip_grad_by_value=self._refuse_clipping_by_value)

    def teardown(self) -> None:
        assert self.accelerator is not None
        if self._layer_sync and (module := self.lightning_module) and not wrapper_of(module):
            self._layer_sync.revert(module)
        self._saving.wait()
        self.precision_plugin.teardown()
        self.accelerator.teardown()
        self.checkpoint_io.teardown()

    @classmethod
    def register_strategies(cls, strategy_registry: Any) -> None:
        for name, stage in (("gradwire", 0), *((f"gradwire_stage_{n}", n) for n in (1, 2, 3))):
            strategy_registry.register(name, cls, f"Gradwire at stage {stage}", True, stage=stage)

    # Training.

    def pre_backward(self, closure_loss: torch.Tensor) -> None:
        """Torch's wrapper needs preparing, and ours does not."""

    post_backward = pre_backward

    def backward(self, closure_loss: torch.Tensor, *arguments: Any, **named: Any) -> torch.Tensor:
        super().backward(self._setup.scale(closure_loss), *arguments, **named)
        return closure_loss.detach()

    def _clip_by_norm(self, optimizer: torch.optim.Optimizer, clip_val: float) -> None:
        clip(weights_in(optimizer.param_groups), clip_val, 2.0, self._setup.scaler)

    def _refuse_clipping_by_value(self, *_: object) -> None:
        raise UnsupportedError("clipping by value needs stage 0, and no loss scale")

    def optimizer_step(
        self, optimizer: Any, closure: Callable[[], Any], model: Any = None, **named: Any
    ) -> Any:
        def with_hooks() -> Any:
            assert self.lightning_module is not None
            result = closure()
            self.precision_plugin._after_closure(self.lightning_module, optimizer)
            return result

        if named:
            raise UnsupportedError(f"Gradwire's step takes no {min(named)}")
        return self._steppers[optimizer].step(with_hooks)

    # Checkpoints. Each is Lightning's usual file, which names the folder of any sharded state.

    def lightning_module_state_dict(self) -> dict[str, Any]:
        assert self.lightning_module is not None
        wrapper = wrapper_of(self.lightning_module)
        return gwt.full_state_dict(wrapper) if wrapper else super().lightning_module_state_dict()

    def optimizer_state(self, optimizer: torch.optim.Optimizer) -> dict[str, Any]:
        return {} if self._setup.stage else super().optimizer_state(optimizer)

    def save_checkpoint(
        self, checkpoint: dict[str, Any], filepath: Any, storage_options: Any = None
    ) -> None:
        """The state goes to a new folder first, so that the old file keeps its own till the end."""
        assert self.model is not None and self.lightning_module is not None
        saving, has_state = self._saving, bool(checkpoint.get("optimizer_states"))
        is_async, kept = isinstance(self.checkpoint_io, AsyncCheckpointIO), 0
        # After a run no teardown follows, and at exit the plugin's thread takes no more files.
        background = is_async and not self.lightning_module.trainer.state.stopped
        if has_state and self._setup.stage:
            if "://" in str(filepath):
                raise UnsupportedError(f"sharded state needs a mounted folder, not {filepath}")
            folder = self.broadcast(_states_of(filepath) / str(time.time_ns()))
            self._setup.save(folder, self.model, self.optimizers, background=background)
            checkpoint = {**checkpoint, _STATE: f"{folder.parent.name}/{folder.name}"}
            kept = 2 if is_async else 1
        elif has_state and self._setup.scaler:
            checkpoint = {**checkpoint, _SCALER: self._setup.scaler.state_dict()}
        if self.is_global_zero and not saving.poll():  # the file waits for the state that it names
            checkpoint = copy.deepcopy(checkpoint)
        write = super().save_checkpoint
        saving.then(lambda: write(checkpoint, filepath, storage_options))
        saving.then(lambda: self._remove_states(filepath, kept))

    def _remove_states(self, filepath: Any, kept: int) -> None:
        if self.is_global_zero and (states := _states_of(filepath)).is_dir():
            newest_first = sorted(states.iterdir(), key=os.path.getmtime, reverse=True)
            for each in newest_first[kept:] if kept else [states]:
                shutil.rmtree(each)

    def remove_checkpoint(self, filepath: Any) -> None:
        remove = super().remove_checkpoint
        self._saving.then(lambda: remove(filepath))
        self._saving.then(lambda: self._remove_states(filepath, 0))

    def load_checkpoint(
        self, checkpoint_path: Any, *arguments: Any, **named: Any
    ) -> dict[str, Any]:
        self._saving.wait()
        self._loaded_from = Path(checkpoint_path).resolve().parent
        return super().load_checkpoint(checkpoint_path, *arguments, **named)

    def load_model_state_dict(self, checkpoint: Mapping[str, Any], strict: bool = True) -> None:
        assert self.lightning_module is not None
        with loading_by_unit(self.lightning_module):
            super().load_model_state_dict(checkpoint, strict)

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        assert self.model is not None and self.lightning_module is not None
        if _STATE in checkpoint:
            self._setup.load(self._loaded_from / checkpoint[_STATE], self.model, self.optimizers)
            if is_overridden("on_load_checkpoint", self.lightning_module):  # it may change weights
                weights = checkpoint.get("current_model_state", checkpoint["state_dict"])
                load_weights(self.lightning_module, weights, strict=False)
            return
        for optimizer, state in zip(self.optimizers, checkpoint["optimizer_states"], strict=True):
            load_torch_state(optimizer, state)
        if self._setup.scaler and _SCALER in checkpoint:
            self._setup.scaler.load_state_dict(checkpoint[_SCALER])


Strategy.register_strategies(StrategyRegistry)
