"""Gradwire under Hugging Face's Accelerate: `Accelerator(..., gradwire=config)`."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import accelerate
import torch
from accelerate.optimizer import AcceleratedOptimizer
from accelerate.scheduler import AcceleratedScheduler
from accelerate.utils.deepspeed import DummyOptim, DummyScheduler
from safetensors.torch import load_file
from torch import nn
from torch.utils.data import DataLoader

from . import torch as gwt
from ._frameworks.config import ACCUMULATION, MICRO_BATCH, Config, Source, agree, is_auto
from ._frameworks.loss_scaler import LossScaler
from ._frameworks.optimizers import make_optimizer, make_scheduler
from ._frameworks.setup import Setup, load_torch_state, own_state_in
from ._frameworks.stepper import Stepper, clip
from ._frameworks.weights import load_weights, loading_by_unit, wrapper_of
from .context import default_context
from .errors import ArgumentError, MismatchError, StateError, UnsupportedError
from .torch._replica.param_info import info_of
from .torch.optim._members import weights_in

# Accelerate offers the dummies only where DeepSpeed is installed.
__all__ = ["Accelerator", "DummyOptim", "DummyScheduler"]

_STOCK_FILE = "optimizer.bin"
_DDP_OPTIONS = "broadcast_buffers", "bucket_cap_mb"


def _stock_weights(folder: str, at: int) -> dict[str, Any]:
    ending = f"_{at}" if at else ""
    if os.path.exists(path := os.path.join(folder, f"model{ending}.safetensors")):
        return load_file(path)
    state: dict[str, Any] = torch.load(os.path.join(folder, f"pytorch_model{ending}.bin"), "cpu")
    return state


class _Optimizer(AcceleratedOptimizer):  # type: ignore[misc]
    """`frozen` are its parameters whose model had none to train, and so got no wrapper."""

    def __init__(self, stepper: Stepper, frozen: list[torch.Tensor]) -> None:
        super().__init__(stepper.optimizer, device_placement=False)
        self.stepper, self._frozen = stepper, frozen

    def step(self, closure: Any = None) -> None:
        if any(each.grad is not None and not info_of(each) for each in self._frozen):
            raise StateError(
                "a model was wholly frozen when it was prepared, so its gradients are not "
                "averaged: prepare it again after unfreezing it"
            )
        if self.gradient_state.sync_gradients:
            self.stepper.step(closure)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        load_torch_state(self.optimizer, state_dict)

    @property
    def step_was_skipped(self) -> bool:
        return self.stepper.skipped


class Accelerator(accelerate.Accelerator):  # type: ignore[misc]
    """Takes Accelerate's arguments. `gradwire` is a DeepSpeed configuration, as a dict or a path.

    An absent or "auto" key takes Accelerate's setting, and one that contradicts it is refused.
    """

    gradient_accumulation_steps: int
    _models: list[Any]
    _optimizers: list[Any]

    def __init__(self, *arguments: Any, gradwire: Source | None = None, **named: Any) -> None:
        config = Config(gradwire)
        launched = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")  # "no" is also its default
        own = named.get("mixed_precision") or (None if launched == "no" else launched)
        precision = config.reconcile_precision(own and str(own))
        if precision != own:
            named["mixed_precision"] = precision
        super().__init__(*arguments, **named)
        is_set = "gradient_accumulation_steps" in named or self.gradient_accumulation_steps != 1
        steps = self.gradient_accumulation_steps if is_set else None
        self.gradient_accumulation_steps = config.reconcile(ACCUMULATION, steps, ACCUMULATION) or 1
        self._start(config, config.given("gradient_clipping"), clips_before_step=True)

    def _start(self, config: Config, max_norm: float | None, *, clips_before_step: bool) -> None:
        for name in ("deepspeed_plugin", "fsdp_plugin", "megatron_lm_plugin", "parallelism_config"):
            if getattr(self.state, name, None) is not None:
                raise UnsupportedError(f"Gradwire takes the place of Accelerate's {name}")
        if self.num_processes != (ranks := default_context().world.size):
            raise MismatchError(
                f"the job has {ranks} ranks, but Accelerate sees {self.num_processes}: on CPUs, "
                "pass cpu=True, or use_cpu=True to Trainer's arguments"
            )
        precision = self.mixed_precision if self.mixed_precision in ("fp16", "bf16") else None
        scaler = None
        if (given := self.scaler_handler) is not None:
            factors = given.growth_factor, given.backoff_factor
            scaler = LossScaler(given.init_scale, given.growth_interval, *factors)
        self._setup = Setup(
            config, self.device, precision, clips_before_step=clips_before_step, scaler=scaler
        )
        if precision == "fp16" and not (self.native_amp or self._setup.casts_weights):
            self._setup.scaler = None  # on CPUs Accelerate leaves fp16 out
        self.scaler, self._max_norm = None, max_norm
        self._wrappers: dict[nn.Module, nn.Module] = {}  #: by the module that each was made for
        self._has_checked_batches = False

    # Preparing.

    def prepare(self, *given: Any, device_placement: Any = None) -> Any:
        """Also takes DummyOptim and DummyScheduler, for those that the configuration names."""
        items = self._replace_dummies(list(given))
        optimizers = [each for each in items if isinstance(each, torch.optim.Optimizer)]
        modules = [each for each in items if isinstance(each, nn.Module)]
        for each in modules:
            self._setup.expect(each, [getattr(one, "optimizer", one) for one in optimizers])
        for each in modules:  # before any optimizer, in whatever order they come
            self.prepare_model(each)
        self._check_batches([each for each in items if isinstance(each, DataLoader)])
        made = super().prepare(*items, device_placement=device_placement)
        prepared = list(made) if len(items) > 1 else [made]
        for at, each in enumerate(given):
            if isinstance(each, DummyScheduler):  # which, as in DeepSpeed, counts whole steps
                if prepared[at] in self._schedulers:
                    self._schedulers.remove(prepared[at])
                prepared[at] = AcceleratedScheduler(items[at], self._optimizers, split_batches=True)
                self._schedulers.append(prepared[at])
        return tuple(prepared) if len(items) > 1 else prepared[0]

    def _replace_dummies(self, items: list[Any]) -> list[Any]:
        config, made = self._setup.config, {}
        models = [*self._models, *(each for each in items if isinstance(each, nn.Module))]
        for kind, section in ((DummyOptim, "optimizer"), (DummyScheduler, "scheduler")):
            for each in (each for each in items if isinstance(each, kind)):
                make = getattr(each, "lr_scheduler_callable", None)
                if not (config[f"{section}.type"] or make):
                    raise ArgumentError(f'a {kind.__name__} needs "{section}" in the configuration')
                if kind is DummyOptim:
                    own = self._for_auto("optimizer", lr=each.lr, weight_decay=each.weight_decay)
                    made[each] = make_optimizer(config, each.params, own, models)
                    continue
                optimizer = made.get(each.optimizer, each.optimizer)
                own = self._for_auto(
                    "scheduler",
                    warmup_max_lr=optimizer.param_groups[0]["lr"],
                    warmup_num_steps=max(each.warmup_num_steps, 1),
                    total_num_steps=each.total_num_steps,
                )
                made[each] = make(optimizer) if make else make_scheduler(config, optimizer, own)
        return [
            made[each] if isinstance(each, DummyOptim | DummyScheduler) else each for each in items
        ]

    def _for_auto(self, section: str, **values: Any) -> dict[str, tuple[Any, str]]:
        """A dummy has defaults that nobody chose, so it fills in keys and contradicts none."""
        params = self._setup.config[f"{section}.params"] or {}
        fixed = {key.lower() for key, value in params.items() if not is_auto(value)}
        return {key: (value, key) for key, value in values.items() if key not in fixed}

    def _check_batches(self, loaders: list[DataLoader[Any]]) -> None:
        """The first loader is taken to be the one for training."""
        size = loaders[0].batch_size if loaders else None
        if size is None or self._has_checked_batches:
            return
        config, self._has_checked_batches = self._setup.config, True
        micro = size // self.num_processes if self.split_batches else size
        config.reconcile(MICRO_BATCH, micro, "the data loader's batch size")
        self.gradient_accumulation_steps = config.batch_sizes(self.num_processes).accumulation

    def prepare_model(
        self, model: nn.Module, device_placement: Any = None, evaluation_mode: bool = False
    ) -> nn.Module:
        """At stage 3, a model that is only evaluated is sharded too."""
        setup = self._setup
        known = self._wrappers.get(model, model if model in self._wrappers.values() else None)
        if known is not None:
            self._models += [known] * (known not in self._models)
            return known
        setup.expect(model, ())
        self.native_amp &= not setup.casts_weights
        trains = not evaluation_mode and any(each.requires_grad for each in model.parameters())
        stays_bare = not trains and setup.stage < 3
        if stays_bare:
            setup.convert(model)
        inner: nn.Module = super().prepare_model(model, False, evaluation_mode=True)
        if stays_bare:
            return inner
        given = self.ddp_handler.to_kwargs() if self.ddp_handler else {}
        wrapper = setup.wrap(inner, **{key: given[key] for key in _DDP_OPTIONS if key in given})
        self._wrappers[model] = self._models[self._models.index(model)] = wrapper
        return wrapper

    def prepare_optimizer(self, optimizer: Any, device_placement: Any = None) -> Any:
        """Torch's Adam, AdamW, SGD, Adagrad and SparseAdam become Gradwire's, in place."""
        if not isinstance(optimizer, _Optimizer):
            self._require_one_clip(optimizer)
            bare = (each for each in self._models if each not in self._wrappers.values())
            ids = {id(weights) for each in bare for weights in each.parameters()}
            frozen = [each for each in weights_in(optimizer.param_groups) if id(each) in ids]
            optimizer = _Optimizer(self._setup.stepper(optimizer, self._max_norm), frozen)
        self._optimizers += [optimizer] * (optimizer not in self._optimizers)
        return optimizer

    def _require_one_clip(self, optimizer: torch.optim.Optimizer) -> None:
        """An optimizer clips what it steps, which must not be a mere share of a model."""
        own = set(map(id, weights_in(optimizer.param_groups)))
        others = {id(w) for each in self._optimizers for w in weights_in(each.param_groups)} - own
        for model in self._models if self._max_norm and math.isfinite(self._max_norm) else ():
            ids = set(map(id, model.parameters()))
            if ids & own and ids & others:
                raise UnsupportedError(
                    'with two optimizers for one model, "gradient_clipping" would give each its '
                    "own norm: leave the key out and call clip_grad_norm_, or use one optimizer "
                    "with several rules"
                )

    def free_memory(self, *objects: Any) -> Any:
        """A model that is prepared again keeps its wrapper, since its weights may be sharded."""
        dropped = [each for each in objects if isinstance(each, nn.Module)]
        self._wrappers = {k: v for k, v in self._wrappers.items() if not {k, v} & {*dropped}}
        return super().free_memory(*objects)

    # Training.

    def backward(self, loss: torch.Tensor, **named: Any) -> None:
        super().backward(self._setup.scale(loss), **named)

    def clip_grad_norm_(
        self,
        parameters: Iterable[torch.Tensor] | torch.Tensor,
        max_norm: float,
        norm_type: float = 2,
    ) -> torch.Tensor:
        """Collective."""
        if (fixed := self._setup.config.given("gradient_clipping")) and max_norm != math.inf:
            agree("gradient_clipping", fixed, max_norm, "clip_grad_norm_'s max_norm")
        found = [parameters] if isinstance(parameters, torch.Tensor) else parameters
        return clip(found, max_norm, norm_type, self._setup.scaler)

    def unscale_gradients(self, optimizer: Any = None) -> None:
        if self._setup.scaler is not None:
            raise UnsupportedError(
                "under Gradwire the step unscales gradients: use clip_grad_norm_"
            )

    # Saving.

    def get_state_dict(self, model: nn.Module, unwrap: bool = True) -> dict[str, Any]:
        """At stage 3 it is collective, and only the main process gets the weights."""
        if (wrapper := wrapper_of(model)) is not None:
            return gwt.full_state_dict(wrapper)
        state: dict[str, Any] = super().get_state_dict(model, unwrap)
        return state

    def _all_models(self) -> nn.Module:
        return self._models[0] if len(self._models) == 1 else nn.ModuleList(self._models)

    @contextlib.contextmanager
    def _last_hook(self, hooks: dict[Any, Any], hook: Callable[..., None]) -> Iterator[None]:
        """Accelerate leaves out what `hook` takes from its lists, which are copies meanwhile."""
        kept = self._models, self._optimizers
        self._models, self._optimizers, hooks[hook] = [*kept[0]], [*kept[1]], hook
        try:
            yield
        finally:
            self._models, self._optimizers = kept
            del hooks[hook]

    def _take_optimizers(self) -> list[torch.optim.Optimizer]:
        taken = [each.optimizer for each in self._optimizers]
        self._optimizers.clear()
        return taken

    def save_state(self, *arguments: Any, background: bool = False, **named: Any) -> Any:
        """Any number of ranks can load it, at any stage. Collective.

        In the `background`, the folder is whole after `wait_for_save`, or the next save or load.
        """
        self.wait_for_save()  # before Accelerate removes older folders
        model, hooks = self._all_models(), self._save_model_state_pre_hook

        def save(_: object, weights: list[Any], folder: str) -> None:
            weights.clear()
            self._setup.save_into(
                folder, _STOCK_FILE, model, self._take_optimizers(), background=background
            )

        with self._last_hook(hooks, save):
            if len(hooks) == 1:  # only a program's hooks need whole weights
                self._models.clear()
            found = super().save_state(*arguments, **named)
        self.wait_for_everyone()
        return found

    def wait_for_save(self) -> None:
        """Returns once a save in the background is whole, or raises its failure."""
        self._setup.saving.wait()

    def end_training(self) -> None:
        self.wait_for_save()
        super().end_training()

    def load_state(self, *arguments: Any, **named: Any) -> None:
        """Also loads what stock Accelerate has saved. Collective."""
        self.wait_for_save()
        model, modules = self._all_models(), list(map(self.unwrap_model, self._models))

        def load(left: list[nn.Module], folder: str) -> None:
            if own := own_state_in(folder, _STOCK_FILE):
                self._setup.load(own, model, self._take_optimizers())
            else:
                for at, each in enumerate(map(self.unwrap_model, left)):
                    load_weights(each, _stock_weights(folder, at), named.get("strict", True))
            left.clear()

        with contextlib.ExitStack() as scopes:
            scopes.enter_context(self._last_hook(self._load_model_state_pre_hook, load))
            for each in modules:
                scopes.enter_context(loading_by_unit(each))
            super().load_state(*arguments, **named)
