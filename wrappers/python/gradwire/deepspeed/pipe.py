"""DeepSpeed's pipelines, on `gwt.Pipeline`."""

from __future__ import annotations

import bisect
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from .. import torch as gwt
from ..errors import ArgumentError, StateError, UnsupportedError
from ..torch._compat import tree_map_only
from ._engine import DeepSpeedEngine, local_device
from .utils import RepeatingLoader

__all__ = ["LayerSpec", "PipelineEngine", "PipelineModule", "TiedLayerSpec"]


class LayerSpec:
    """A layer that only the rank which runs it builds."""

    def __init__(self, typename: type[nn.Module], *arguments: Any, **named: Any) -> None:
        self.typename = typename
        self.build: Callable[[], nn.Module] = functools.partial(typename, *arguments, **named)


class TiedLayerSpec(LayerSpec):
    """Layers with one `key` are one module, whose `tied_weight_attr` stay equal across stages."""

    def __init__(
        self,
        key: str,
        typename: type[nn.Module],
        *arguments: Any,
        forward_fn: Callable[[nn.Module, Any], Any] | None = None,
        tied_weight_attr: str | Sequence[str] = ("weight",),
        **named: Any,
    ) -> None:
        super().__init__(typename, *arguments, **named)
        self.key, self.forward_fn = key, forward_fn
        self.tied = [tied_weight_attr] if isinstance(tied_weight_attr, str) else tied_weight_attr


def _weight_of(layer: Any, method: str) -> int:
    if method == "uniform":
        return 1
    if method.startswith("type:"):
        kind = getattr(
            layer, "typename", layer if not isinstance(layer, nn.Module) else type(layer)
        )
        return bool(re.search(method[5:], getattr(kind, "__name__", ""), re.IGNORECASE))
    if method != "parameters":
        raise UnsupportedError(f'partition_method is "{method}", which Gradwire does not support')
    if isinstance(layer, LayerSpec):
        with torch.device("meta"):
            layer = layer.build()
    found = layer.parameters() if isinstance(layer, nn.Module) else ()
    return sum(each.numel() for each in found if each.requires_grad)


def _balance(weights: Sequence[int], parts: int) -> list[int]:
    """Where each part starts, and the end, so that the heaviest part is as light as can be."""
    totals = [0, *itertools.accumulate(weights)]

    def cut(most: int) -> list[int]:
        bounds = [0]
        for left in reversed(range(parts)):
            end = bisect.bisect_right(totals, totals[bounds[-1]] + most) - 1
            # Each later part keeps a layer that counts, if there are enough.
            counted = [at for at, each in enumerate(weights) if each and at > bounds[-1]]
            last = counted[-left] if 0 < left <= len(counted) else len(weights) - left
            bounds.append(max(bounds[-1] + 1, min(end, last)))
        return bounds

    def fits(most: int) -> bool:
        return cut(most)[-1] == len(weights)

    return cut(bisect.bisect_left(range(totals[-1] + 1), True, lo=max(weights), key=fits))


class PipelineModule(nn.Module):
    """This rank's stage of `layers`. Each gets the last one's tensor or tuple. Collective."""

    loss_fn: Callable[..., torch.Tensor] | None

    def __init__(
        self,
        layers: Iterable[Any],
        num_stages: int | None = None,
        topology: Any = None,
        loss_fn: Callable[..., torch.Tensor] | None = None,
        seed_layers: bool = False,
        seed_fn: Callable[[int], object] | None = None,
        base_seed: int = 1234,
        partition_method: str = "parameters",
        activation_checkpoint_interval: int = 0,
        **_: object,
    ) -> None:
        super().__init__()
        layers = list(layers)
        if topology is not None or not num_stages or num_stages > len(layers):
            raise ArgumentError(
                "PipelineModule needs num_stages, up to its layers, and no topology"
            )
        local_device()
        self.grid, self.num_stages = gwt.Grid(num_stages), num_stages
        self.stage_id, self._interval = self.grid.place, activation_checkpoint_interval
        vars(self)["loss_fn"] = loss_fn  # no submodule, since only the last stage uses it
        weights = [_weight_of(each, partition_method.lower()) for each in layers]
        self.parts = _balance(weights, num_stages)
        own = range(*self.parts[self.stage_id : self.stage_id + 2])
        self.tied_modules = nn.ModuleDict()
        self._layers: list[Callable[[Any], Any]] = []
        for at in own:
            if seed_layers:
                (seed_fn or torch.manual_seed)(base_seed + at)
            self._layers.append(self._build(at, layers[at]))
        others = (each for at, each in enumerate(layers) if at not in own)
        self._tied = {
            f"{each.key}.{name}": self.tied_modules[each.key].get_parameter(name)
            for each in others
            if isinstance(each, TiedLayerSpec) and each.key in self.tied_modules
            for name in each.tied
        }

    def _build(self, at: int, layer: Any) -> Any:
        if isinstance(layer, TiedLayerSpec):
            if layer.key not in self.tied_modules:
                self.tied_modules[layer.key] = layer.build()
            module = self.tied_modules[layer.key]
            return functools.partial(layer.forward_fn, module) if layer.forward_fn else module
        if isinstance(layer, LayerSpec):
            layer = layer.build()
        if isinstance(layer, nn.Module):
            self.add_module(str(at), layer)
        return layer

    def _run(self, layers: Sequence[Callable[[Any], Any]], value: Any) -> Any:
        for layer in layers:
            value = layer(value)
        return value

    def forward(self, *inputs: Any) -> Any:
        value = inputs[0] if len(inputs) == 1 else inputs
        if not (self._interval and torch.is_grad_enabled()):
            return self._run(self._layers, value)
        for at in range(0, len(self._layers), self._interval):
            some = self._layers[at : at + self._interval]
            value = checkpoint(self._run, some, value, use_reentrant=False)
        return value


class PipelineEngine(DeepSpeedEngine):
    """Each call takes one micro-batch of (inputs, labels) for each accumulation step."""

    module: PipelineModule

    def _place(self) -> tuple[int, int]:
        return self.module.grid.replica, self.module.grid.replicas

    def _wrap(self) -> nn.Module:
        setup, stage = self._setup, self.module
        ours = self.optimizer is None or setup.can_adopt(self.optimizer)
        if not ours and (setup.config["gradient_clipping"] or setup.precision):
            raise UnsupportedError(
                f"Gradwire has no rule for this {type(self.optimizer).__name__}, so it cannot clip "
                'or scale across stages: set "gradient_clipping" to 0, in float32'
            )
        setup.convert(stage)
        self._data: Iterator[Any] | None = None
        self.batch_fn: Callable[[Any], Any] | None = None
        return gwt.Pipeline(
            stage,
            loss_fn=stage.loss_fn,
            grid=stage.grid,
            tied=stage._tied,
            loss_weight=lambda _: 1,  # DeepSpeed takes the plain mean over micro-batches
            accumulate_dtype=setup.accumulate_dtype,
            fully_sharded=setup.stage >= 2 and setup.full_sharding(),
            wire_dtype=setup.wire_dtype,
        )

    def is_first_stage(self) -> bool:
        return self.module.stage_id == 0

    def is_last_stage(self) -> bool:
        return self.module.stage_id == self.module.num_stages - 1

    def set_dataloader(self, loader: Iterable[Any]) -> None:
        self._data = iter(loader)

    set_dataiterator = set_dataloader

    def set_batch_fn(self, fn: Callable[[Any], Any]) -> None:
        self.batch_fn = fn

    def _next_batch(self, data: Iterator[Any] | None) -> tuple[Any, Any]:
        if not (self.is_first_stage() or self.is_last_stage()):
            return None, None
        if data is None and self._data is None and self.training_dataloader is not None:
            self._data = RepeatingLoader(self.training_dataloader)
        if (data := self._data if data is None else data) is None:
            raise StateError("the first and the last stage need data: pass an iterator")
        batches = [next(data) for _ in range(self._sizes.accumulation)]
        batches = list(map(self.batch_fn, batches)) if self.batch_fn else batches
        batches = tree_map_only(torch.Tensor, lambda each: each.to(self.device), batches)
        inputs = gwt.Microbatches(self._cast(each[0]) for each in batches)
        return inputs, gwt.Microbatches(each[1] for each in batches)

    def train_batch(self, data_iter: Iterator[Any] | None = None) -> torch.Tensor:
        """One whole step. Returns its mean loss, on every rank. Collective."""
        self.train()
        loss = self._wrapper.step(*self._next_batch(data_iter), scale=self._setup.scale)
        self._update({})
        self.micro_steps += self._sizes.accumulation
        return loss.float()  # type: ignore[no-any-return]

    def eval_batch(self, data_iter: Iterator[Any]) -> torch.Tensor:
        """The mean loss of one batch, on every rank. Collective."""
        self.eval()
        return self._wrapper.evaluate(*self._next_batch(data_iter)).float()  # type: ignore[no-any-return]

    def forward(self, *_: object, **__: object) -> NoReturn:
        raise UnsupportedError("a pipeline has only train_batch() and eval_batch()")

    backward = step = forward
