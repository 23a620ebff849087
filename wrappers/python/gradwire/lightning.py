"""Gradwire under Lightning: `Trainer(strategy=Strategy(stage=2))`, or `strategy="gradwire"`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Mapping
from typing import Any

import lightning.pytorch as pl
import torch
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.strategies import DDPStrategy, StrategyRegistry
from lightning.pytorch.strategies.strategy import _ForwardRedirection
from lightning.pytorch.trainer.states import TrainerFn
from torch import nn

from . import torch as gwt
from ._frameworks.config import ACCUMULATION, Config, Source
from ._frameworks.keys import ZERO
from ._frameworks.loss_scaler import LossScaler
from ._frameworks.setup import Setup, is_checkpoint, load_torch_state
from ._frameworks.stepper import Stepper, clip
from .errors import ArgumentError, UnsupportedError
from .torch.optim._members import weights_in

__all__ = ["Strategy"]

_PRECISIONS = {"16-mixed": "fp16", "bf16-mixed": "bf16"}
_REST = "lightning.ckpt"  #: in a checkpoint's folder: all but the weights and the optimizers
_SCALER = "gradwire_loss_scale"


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
        self._config = Config(config)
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
        self._loading: str | None = None  #: the folder of a checkpoint of ours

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

    def _wrapper(self) -> Any:
        """It stays with the module from one run to the next, since its weights may be sharded."""
        assert self.lightning_module is not None
        return vars(self.lightning_module).get("_gradwire_wrapper", _Kept(None)).wrapper

    def setup(self, trainer: pl.Trainer) -> None:
        module, is_fitting = self.lightning_module, trainer.state.fn == TrainerFn.FITTING
        assert self.accelerator is not None and module is not None
        self.accelerator.setup(trainer)
        if not hasattr(self, "_setup"):
            self._setup = self._make_setup(trainer)
        if is_fitting and self._layer_sync:
            self._layer_sync.apply(module)
        self.precision_plugin.convert_module(module)
        if is_fitting:
            self.setup_optimizers(trainer)
        self._setup.expect(module, self.optimizers if is_fitting else ())
        if (wrapper := self._wrapper()) is None:
            wrapper = self._setup.wrap(module, **self._ddp_kwargs)
            if self._setup.stage == 3:
                vars(module)["_gradwire_wrapper"] = _Kept(wrapper)
        module._device = self.root_device
        self.model = wrapper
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
        if self._layer_sync and self._wrapper() is None and self.lightning_module is not None:
            self._layer_sync.revert(self.lightning_module)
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

    # Checkpoints. With sharding, one that has optimizers is a folder.

    @property
    def restore_checkpoint_after_setup(self) -> bool:
        return True

    def lightning_module_state_dict(self) -> dict[str, Any]:
        return {} if self._setup.stage == 3 else super().lightning_module_state_dict()

    def optimizer_state(self, optimizer: torch.optim.Optimizer) -> dict[str, Any]:
        return {} if self._setup.stage else super().optimizer_state(optimizer)

    def save_checkpoint(
        self, checkpoint: dict[str, Any], filepath: Any, storage_options: Any = None
    ) -> None:
        assert self.model is not None
        setup, filepath = self._setup, self.broadcast(filepath)
        if setup.stage and "optimizer_states" in checkpoint:
            setup.save(filepath, self.model, self.optimizers)
            checkpoint, filepath = {**checkpoint, "state_dict": {}}, os.path.join(filepath, _REST)
        elif setup.stage == 3:
            checkpoint = {**checkpoint, "state_dict": gwt.full_state_dict(self.model)}
        elif setup.scaler:
            checkpoint = {**checkpoint, _SCALER: setup.scaler.state_dict()}
        super().save_checkpoint(checkpoint, filepath, storage_options)

    def load_checkpoint(
        self, checkpoint_path: Any, *arguments: Any, **named: Any
    ) -> dict[str, Any]:
        path = self.broadcast(checkpoint_path)
        self._loading = path if is_checkpoint(path) else None
        path = os.path.join(path, _REST) if self._loading else path
        return super().load_checkpoint(path, *arguments, **named)

    def load_model_state_dict(self, checkpoint: Mapping[str, Any], strict: bool = True) -> None:
        assert self.model is not None and self.lightning_module is not None
        if self._loading is None:
            is_sharded = isinstance(self.model, gwt.FullyShardedDataParallel)
            with self.model.writing_weights() if is_sharded else contextlib.nullcontext():  # type: ignore[operator]
                super().load_model_state_dict(checkpoint, strict)
        elif self.lightning_module.trainer.state.fn != TrainerFn.FITTING:
            self._setup.load(self._loading, self.model, [])

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        assert self.model is not None
        if self._loading is not None:
            self._setup.load(self._loading, self.model, self.optimizers)
            return
        for optimizer, state in zip(self.optimizers, checkpoint["optimizer_states"], strict=True):
            load_torch_state(optimizer, state)
        if self._setup.scaler and _SCALER in checkpoint:
            self._setup.scaler.load_state_dict(checkpoint[_SCALER])


class _Kept:
    """Holds a module's wrapper, but stays out of the module's copies."""

    def __init__(self, wrapper: nn.Module | None) -> None:
        self.wrapper = wrapper

    def __reduce__(self) -> tuple[Any, ...]:
        return _Kept, (None,)


Strategy.register_strategies(StrategyRegistry)
