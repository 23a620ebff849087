"""The engine of a DeepSpeed script: its backward passes, steps, data and checkpoints."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from .. import torch as gwt
from .._frameworks.config import Config
from .._frameworks.optimizers import make_optimizer, make_scheduler
from .._frameworks.setup import Setup
from ..context import default_context
from ..errors import ArgumentError, StateError, UnsupportedError
from ..torch._agreement import all_or_none, broadcast_value
from ..torch._compat import tree_map_only
from ..torch.parallel._wrapping import PassesOnAttributes

_COUNTERS = "global_steps", "global_samples", "micro_steps", "skipped_steps"
_LATEST = "latest"


def local_device() -> torch.device:
    """This rank's GPU, which becomes the current one, or else the CPU."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    torch.cuda.set_device(default_context().info.local_rank % torch.cuda.device_count())
    return torch.device("cuda", torch.cuda.current_device())


class DeepSpeedEngine(PassesOnAttributes):
    """Made by `initialize`. Attributes that it lacks are the model's."""

    module: nn.Module

    def __init__(
        self, model: nn.Module, config: Config, optimizer: Any, parameters: Any, scheduler: Any
    ) -> None:
        super().__init__()
        self.module, self.config, self.device = model, config.source, local_device()
        self._world = world = default_context().world
        self.global_rank, self.world_size = world.rank, world.size
        self.local_rank = default_context().info.local_rank
        self._replica, self._replicas = self._place()
        self._sizes = config.batch_sizes(self._replicas)
        self._setup = setup = Setup(config, self.device, config.reconcile_precision(None))
        self.optimizer = self._optimizer_from(optimizer, parameters)
        setup.expect(model, filter(None, [self.optimizer]))
        vars(self)["_wrapper"] = self._wrap()  # no submodule, so that keys have just "module."
        self._stepper = None
        if self.optimizer is not None:
            self._stepper = setup.stepper(self.optimizer, config["gradient_clipping"] or None)
        if scheduler is None and config["scheduler.type"] and self.optimizer is not None:
            scheduler = make_scheduler(config, self.optimizer, {})
        self.lr_scheduler = scheduler(self.optimizer) if callable(scheduler) else scheduler
        self.global_steps = self.global_samples = self.micro_steps = self.skipped_steps = 0
        self.training_dataloader: Any = None
        self.collate_fn: Callable[..., Any] | None = None
        self._is_boundary: bool | None = None  #: if the program has said
        self._was_applied = self._has_divided = False

    def _place(self) -> tuple[int, int]:
        """Which of how many copies of the model this rank works on."""
        return self._world.rank, self._world.size

    def _wrap(self) -> nn.Module:
        return self._setup.wrap(self.module, forward_sync_buffers=False)

    def _optimizer_from(self, optimizer: Any, parameters: Any) -> Any:
        if isinstance(optimizer, torch.optim.Optimizer):
            return optimizer
        if parameters is None:
            parameters = (each for each in self.module.parameters() if each.requires_grad)
        if optimizer is not None:
            return optimizer(list(parameters))
        config = self._setup.config
        if not config["optimizer.type"]:
            return None
        return make_optimizer(config, list(parameters), {}, [self.module])

    # Training.

    def _autocast(self) -> contextlib.AbstractContextManager[object]:
        """For an optimizer that has no float32 masters, whose weights stay in float32 instead."""
        setup = self._setup
        if setup.precision is None or setup.casts_weights:
            return contextlib.nullcontext()
        return torch.autocast(self.device.type, setup.dtype)

    def _cast(self, inputs: Any) -> Any:
        if not (self.fp16_enabled() and self._setup.config["fp16.auto_cast"]):
            return inputs
        return tree_map_only(
            torch.Tensor, lambda x: x.half() if x.is_floating_point() else x, inputs
        )

    def forward(self, *inputs: Any, **named: Any) -> Any:
        inputs, named = self._cast((inputs, named))
        with self._autocast():
            return self._wrapper(*inputs, **named)

    def backward(
        self,
        loss: torch.Tensor,
        retain_graph: bool = False,
        scale_wrt_gas: bool = True,
        **_: object,
    ) -> torch.Tensor:
        """Returns the loss over the number of accumulation steps."""
        self._has_divided = True
        if scale_wrt_gas:
            loss = loss / self._sizes.accumulation
        is_last = self.is_gradient_accumulation_boundary()
        with contextlib.nullcontext() if is_last else self._wrapper.no_sync():
            torch.autograd.backward(self._setup.scale(loss), retain_graph=retain_graph)
        return loss

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        with self._wrapper.no_sync():
            yield

    def step(self, lr_kwargs: dict[str, Any] | None = None) -> None:
        """Call it after each backward pass. It acts after the last of each accumulation."""
        if self._sizes.accumulation > 1 and not self._has_divided:
            raise StateError("with accumulation, call engine.backward(loss), not loss.backward()")
        self._was_applied = False
        if self.is_gradient_accumulation_boundary():
            self._update(lr_kwargs or {})
        self.micro_steps += 1

    def _update(self, lr_kwargs: dict[str, Any]) -> None:
        if self._stepper is None:
            raise StateError("step() needs an optimizer, from initialize() or the configuration")
        self._stepper.step()
        self.zero_grad()
        self._was_applied = not self._stepper.skipped
        if self._was_applied and self.lr_scheduler is not None:
            self.lr_scheduler.step(**lr_kwargs)
        self.skipped_steps += not self._was_applied
        self.global_steps += 1
        self.global_samples += self._sizes.total

    def is_gradient_accumulation_boundary(self) -> bool:
        if self._is_boundary is not None:
            return self._is_boundary
        return (self.micro_steps + 1) % self._sizes.accumulation == 0

    def set_gradient_accumulation_boundary(self, is_boundary: bool) -> None:
        self._is_boundary = is_boundary

    def deepspeed_io(
        self,
        dataset: Any,
        batch_size: int | None = None,
        *,
        data_sampler: Any = None,
        collate_fn: Callable[..., Any] | None = None,
    ) -> DataLoader[Any]:
        """This rank's micro-batches. As in DeepSpeed, each epoch has the same shuffled order."""
        if isinstance(dataset, IterableDataset):
            raise UnsupportedError(
                "an IterableDataset cannot be divided among ranks: load it yourself"
            )
        if data_sampler is None:
            data_sampler = DistributedSampler(dataset, self._replicas, self._replica)
        return DataLoader(
            dataset,
            batch_size or self._sizes.micro,
            sampler=data_sampler,
            collate_fn=collate_fn or self.collate_fn,
            drop_last=self._setup.config["dataloader_drop_last"],
            pin_memory=self.device.type == "cuda",
        )

    # What scripts ask.

    def was_step_applied(self) -> bool:
        return self._was_applied

    def get_lr(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def get_global_grad_norm(self) -> float | None:
        """That of the last step, if it clipped."""
        return self._stepper.norm if self._stepper else None

    def train_batch_size(self) -> int:
        return self._sizes.total

    def train_micro_batch_size_per_gpu(self) -> int:
        return self._sizes.micro

    def gradient_accumulation_steps(self) -> int:
        return self._sizes.accumulation

    def steps_per_print(self) -> Any:
        return self.config.get("steps_per_print")

    def gradient_clipping(self) -> float:
        return float(self._setup.config["gradient_clipping"])

    def zero_optimization_stage(self) -> int:
        return self._setup.config.stage

    def fp16_enabled(self) -> bool:
        return self._setup.precision == "fp16"

    def bfloat16_enabled(self) -> bool:
        return self._setup.precision == "bf16"

    @property
    def loss_scale(self) -> float:
        return self._setup.scaler.scale if self._setup.scaler else 1.0

    # Checkpoints.

    def save_checkpoint(
        self,
        save_dir: str | os.PathLike[str],
        tag: object = None,
        client_state: dict[str, Any] | None = None,
        save_latest: bool = True,
        exclude_frozen_parameters: bool = False,
        *,
        background: bool = False,
    ) -> bool:
        """Any number of ranks can load it, at any stage. `client_state` is rank 0's. Collective.

        In the `background`, it becomes the latest at a step, save or load after it is whole.
        """
        tag = f"global_step{self.global_steps}" if tag is None else str(tag)
        values = {name: getattr(self, name) for name in _COUNTERS}
        values["client_state"] = broadcast_value(self._world, client_state or {}, 0)
        values["scheduler"] = self.lr_scheduler and self.lr_scheduler.state_dict()
        self._setup.save(
            Path(save_dir, tag),
            self._wrapper,
            self._optimizers(),
            values,
            background=background,
            trainable_only=exclude_frozen_parameters,
        )

        def make_latest() -> None:
            (new := Path(save_dir, f"{_LATEST}.new")).write_text(str(tag), encoding="utf-8")
            new.replace(Path(save_dir, _LATEST))

        with all_or_none(self._world, "save_checkpoint()"):
            if save_latest and self.global_rank == 0:
                self._setup.saving.then(make_latest)
        return True

    def wait_for_save(self) -> None:
        """Returns once a save in the background is whole, or raises its failure."""
        self._setup.saving.wait()

    def _optimizers(self) -> list[torch.optim.Optimizer]:
        return [] if self.optimizer is None else [self.optimizer]

    def load_checkpoint(
        self,
        load_dir: str | os.PathLike[str],
        tag: object = None,
        load_module_strict: bool = True,
        load_optimizer_states: bool = True,
        load_lr_scheduler_states: bool = True,
        load_module_only: bool = False,
    ) -> tuple[str | None, dict[str, Any] | None]:
        """Returns the path and `client_state`, or with no tag and no latest one, None twice."""
        self.wait_for_save()
        if tag is None and self.global_rank == 0 and (latest := Path(load_dir, _LATEST)).is_file():
            tag = latest.read_text(encoding="utf-8").strip()
        if (tag := broadcast_value(self._world, tag, 0)) is None:
            return None, None
        if any((path := Path(load_dir, str(tag))).glob("*_model_states.pt")):
            raise ArgumentError(
                f"DeepSpeed wrote {path}: get its weights with its zero_to_fp32.py, and load them "
                "into the model before initialize()"
            )
        with_state = load_optimizer_states and not load_module_only
        values = self._setup.load(
            path, self._wrapper, self._optimizers() if with_state else [], strict=load_module_strict
        )
        if not load_module_only:
            vars(self).update((name, values[name]) for name in _COUNTERS)
            # Gradients are not saved, so an accumulation starts anew.
            self.micro_steps -= self.micro_steps % self._sizes.accumulation
            if load_lr_scheduler_states and self.lr_scheduler and values["scheduler"]:
                self.lr_scheduler.load_state_dict(values["scheduler"])
        return str(path), values["client_state"]

    def save_16bit_model(
        self, save_dir: str | os.PathLike[str], save_filename: str = "pytorch_model.bin"
    ) -> bool:
        """The whole weights, in the type that they have, for torch.load. Collective."""
        state = gwt.full_state_dict(self._wrapper)
        with all_or_none(self._world, "save_16bit_model()"):
            if self.global_rank == 0:
                os.makedirs(save_dir, exist_ok=True)
                torch.save(state, Path(save_dir, save_filename))
        return True
