"""Pipeline parallelism: a model cut into stages, which ranks run on micro-batches in turn."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

import torch
from torch import nn

from ... import abi
from ..._call_names import named_call
from ...errors import ArgumentError, MismatchError, UnsupportedError
from ...schedule import Instruction, Schedule, ScheduleKind
from .._agreement import find_difference, gather_values
from .._compat import profiled, tree_map_only
from .._devices import first_gpu
from .._replica import torch_optimizers
from .._replica.replica import Replica
from ..channel import Channel
from ..grid import Grid, split
from ..optim._tracking import live_optimizers
from ..parallel import WRAPPER, global_ranks
from ..parallel._materialize import Layout, materialize
from ..parallel._scopes import WeightScopes
from ._batches import CallInfo, Microbatches, Upstream, agree, as_arguments, cut, loss_weights
from ._loss_weights import Divisors, LabelCounts, divisors_in, require_even, weights_of
from ._ranks import PipelineRanks
from ._stage_gradient import mark_gradients, unmark_gradients
from ._stage_run import StageRun, Stages
from ._ties import Ties

_SCHEDULES = ("gpipe", "1f1b", "interleaved", "zero_bubble")
_CALL = "a pipeline's pass"
_WEIGHT_ACTIONS = ("backward", "backward_weights")


@functools.lru_cache(maxsize=32)
def _program(kind: str, rank: int, ranks: int, stages: int, count: int) -> list[Instruction]:
    if not count:
        return []
    named = cast(ScheduleKind, kind)
    program = list(Schedule(named, rank=rank, ranks=ranks, stages=stages, microbatches=count))
    return list(_split_sparingly(program, rank, ranks, count)) if kind == "zero_bubble" else program


def _split_sparingly(
    program: list[Instruction], rank: int, ranks: int, count: int
) -> Iterator[Instruction]:
    """Autograd takes longer over a split pass, which only helps as a pipeline fills and drains.

    So the passes in between run whole, and the idle time and the memory stay as they were.
    """
    whole = range(rank, count - ranks + rank) if rank else range(count)
    deferred = (microbatch for microbatch in range(count) if microbatch not in whole)
    for each in program:
        if each.action == "backward_inputs" and each.microbatch in whole:
            yield dataclasses.replace(each, action="backward")
        elif each.action != "backward_weights":
            yield each
        elif each.microbatch + rank not in whole:  # the pass that it follows
            yield dataclasses.replace(each, microbatch=next(deferred))


class Pipeline(WeightScopes):
    """This rank's stages of a model. Making it and each of its steps are collective over `grid`.

    Args:
        stages: One module, or for the interleaved schedule those that `Grid.stages` numbers. What a
            stage returns becomes the arguments of the next.
        loss_fn: `loss_fn(output, targets)` gives the mean over a micro-batch.
        schedule: "gpipe", "1f1b", "interleaved" or "zero_bubble".
        tied: The weights that other stages also hold, under the same name.
        partitioned: The positions of a stage's tuple that all tensor-parallel parts have alike.
        replicated: The parameters that all those parts have alike.
        loss_weight: `loss_weight(targets)` gives the number of terms that a micro-batch's loss is
            the mean of. By default a micro-batch counts by its examples.
        accumulate_dtype: As for `DistributedDataParallel`.
        fully_sharded: Shards each stage over its replicas. It is True, or has arguments of
            `FullyShardedDataParallel`.
        wire_dtype: As for `DistributedDataParallel`.
    """

    stages: nn.ModuleDict
    grid: Grid
    microbatches: int
    loss_fn: Callable[..., torch.Tensor] | None
    loss_weight: Callable[[Any], Any] | None

    @named_call("Pipeline()")
    def __init__(
        self,
        stages: nn.Module | Sequence[nn.Module],
        *,
        loss_fn: Callable[..., torch.Tensor] | None = None,
        microbatches: int = 1,
        schedule: str = "1f1b",
        grid: Grid | None = None,
        tied: Mapping[str, torch.Tensor] | None = None,
        partitioned: Collection[int] = (),
        replicated: Iterable[torch.Tensor] = (),
        loss_weight: Callable[[Any], Any] | None = None,
        accumulate_dtype: torch.dtype = torch.float32,
        fully_sharded: bool | Mapping[str, Any] = False,
        wire_dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.grid = grid = Grid() if grid is None else grid
        self.microbatches, self.schedule = microbatches, schedule.replace("-", "_")
        # Not submodules: only the last stage may have them.
        vars(self).update(loss_fn=loss_fn, loss_weight=loss_weight)
        self._ranks = PipelineRanks(split(grid.context.world), grid.parts)
        with self._ranks.abort_on_error():
            modules = list(stages) if isinstance(stages, Sequence | nn.ModuleList) else [stages]
            self._check(modules)
            numbered = dict(zip(grid.stages(len(modules) * grid.depth), modules, strict=True))
            # Keyed by their place in the whole model, so that no name repeats between ranks.
            part = f"_part{grid.part}" if grid.parts > 1 else ""
            self.stages = nn.ModuleDict({f"{at}{part}": each for at, each in numbered.items()})
            replicated = list(replicated)
            whole = [*(tied or {}).values(), *(replicated if grid.parts > 1 else ())]
            self._replicate(accumulate_dtype, wire_dtype, self._layout_for(fully_sharded), whole)
            self._connect(numbered, partitioned)
            self._tie(tied or {}, replicated)

    def _check(self, modules: Sequence[nn.Module]) -> None:
        if self.schedule not in _SCHEDULES:
            raise ArgumentError(f"schedule is {self.schedule!r}, but must be one of {_SCHEDULES}")
        if not isinstance(self.microbatches, int) or self.microbatches < 1:
            raise ArgumentError(f"microbatches is {self.microbatches!r}, but must be 1 or more")
        if len(modules) > 1 and self.schedule != "interleaved":
            raise ArgumentError('several stages on a rank need schedule="interleaved"')
        if any(isinstance(module, WRAPPER) for module in modules):
            raise UnsupportedError(
                "give Pipeline the bare stage: with grid=gwt.Grid(depth) it averages over replicas"
            )
        layout = f"{len(modules)} stages a rank, {self.grid.depth} deep x {self.grid.parts}"
        mine = {"the pipeline": f"{self.schedule} with {layout}"}
        if difference := find_difference(self._ranks.everyone, mine, "making a Pipeline"):
            raise MismatchError(f"the pipeline is {difference.values}")

    def _layout_for(self, fully_sharded: bool | Mapping[str, Any]) -> Layout | None:
        if not isinstance(fully_sharded, Mapping):
            return Layout() if fully_sharded else None
        known = vars(Layout()).keys() - {"weights", "strict"}  # a file's keys are not a stage's
        if unknown := fully_sharded.keys() - known:
            raise ArgumentError(f"fully_sharded has {min(unknown)!r}, but takes {sorted(known)}")
        return Layout(**fully_sharded)

    def _replicate(
        self,
        accumulate_dtype: torch.dtype,
        wire_dtype: torch.dtype | None,
        layout: Layout | None,
        whole: Sequence[torch.Tensor],
    ) -> None:
        """`whole` parameters are not sharded: their gradients are summed over stages or parts."""
        grid, ranks = self.grid, self._ranks
        self._line, replicas = split(ranks.everyone, grid.part).grid(grid.depth)
        ranks.model = split(ranks.everyone, grid.replica)
        roots = {f"stages.{key}.": stage for key, stage in self.stages.items()}
        shard = None
        if layout is not None:
            shard = functools.partial(materialize, self, roots, layout=layout, whole=whole)
        self._replica = replica = Replica(
            grid.context,
            replicas,
            roots,
            ranks_key=global_ranks(grid._process_group, replicas),
            accumulate_dtype=accumulate_dtype,
            wire_dtype=wire_dtype,
            stages=ranks,
            shard=shard,
            stay_whole=whole,
        )
        ranks.groups += [self._line, ranks.model, replica.group]
        if (
            self.schedule == "zero_bubble"
            and replica.sharded
            and replica.sharded.weights.is_scattered
        ):
            raise UnsupportedError(
                "the zero-bubble schedule would gather each unit twice in a backward pass: choose "
                'another, or pass fully_sharded={"shard_weights": False}'
            )
        replica.scan()
        replica.buffers.broadcast()
        torch_optimizers.install_hooks()

    def _connect(self, modules: Mapping[int, nn.Module], partitioned: Collection[int]) -> None:
        grid, ranks, line = self.grid, self._ranks, self._line
        partition = split(ranks.model, grid.place) if grid.parts > 1 else None
        ranks.groups += filter(None, [partition])
        if grid.depth == 1:
            self._stages = Stages({0: _InTurn(modules.values())}, {}, 1, ())
            return
        count = len(modules) * grid.depth
        # By the stage before each channel, the stage at its other end.
        ends = {at: at + 1 for at in modules if at + 1 < count}
        ends |= {at - 1: at - 1 for at in modules if at}
        gpu = first_gpu(self.parameters())
        connect = functools.partial(Channel, group=line, partition=partition, cuda_device=gpu)
        channels = {at: connect(end % grid.depth, f"after stage {at}") for at, end in ends.items()}
        self._stages = Stages(modules, channels, count, partitioned if partition else ())

    def _tie(self, tied: Mapping[str, torch.Tensor], replicated: Iterable[torch.Tensor]) -> None:
        """A replicated weight is tied across the parts, whose gradients are divided by `parts`."""
        grid, replica, alike = self.grid, self._replica, set(map(id, replicated))
        suffix = f" of part {grid.part}" if grid.parts > 1 else ""
        names = {name + suffix * (id(each) not in alike): each for name, each in tied.items()}
        for key, info in replica.infos.items():
            if key in alike and grid.parts > 1:
                info.parts = grid.parts
                if not any(info.weights is each for each in tied.values()):
                    names[info.name.replace(f"_part{grid.part}.", ".", 1)] = info.weights
        replica.capture.hook(replica.infos.values())
        self._ranks.ties = Ties(self._ranks.model, replica, names)
        self._ranks.groups += self._ranks.ties.by_holders

    @named_call("Pipeline.step()")
    def step(
        self,
        inputs: Any = None,
        targets: Any = None,
        *,
        scale: Callable[[torch.Tensor], torch.Tensor] | None = None,
    ) -> torch.Tensor:
        """Adds the gradients of the batch's mean loss to `.grad`, and returns it on every rank.

        The first stage reads `inputs` and the last `targets`: a tensor, a tuple or `Microbatches`.
        Each replica passes its own. With loss scaling, `scale` is the optimizer's `scale` method.
        """
        with self._ranks.abort_on_error():
            if scale is None and self._is_last and self._has_a_loss_scale():
                raise ArgumentError("the optimizer has a loss_scale: pass scale=optimizer.scale")
        with torch.enable_grad():
            return self._run("step", inputs, targets, scale)[0]

    def _has_a_loss_scale(self) -> bool:
        scaling = (
            each for each in live_optimizers() if each._options["loss_scale"] not in (None, 1)
        )
        return any(each._infos_in(self._replica) for each in scaling)

    @named_call("Pipeline.evaluate()")
    def evaluate(self, inputs: Any = None, targets: Any = None) -> torch.Tensor:
        """The batch's mean loss, on every rank, with no backward pass."""
        with torch.no_grad():
            return self._run("evaluate", inputs, targets)[0]

    @named_call("Pipeline.forward()")
    def forward(self, inputs: Any = None) -> list[Any]:
        """On the last stage, the output for each micro-batch, with no gradients. Else []."""
        with torch.no_grad():
            return self._run("forward", inputs, None)[1]

    @profiled("pipeline")
    def _run(
        self, call: str, inputs: Any, targets: Any, scale: Callable[..., Any] | None = None
    ) -> tuple[torch.Tensor, list[Any]]:
        grid, ranks, upstream = self.grid, self._ranks, Upstream()
        with ranks.abort_on_error():
            sources, given = self._cut(inputs, grid.place == 0, "inputs")
            goals, expected = self._cut(targets, self._is_last, "targets")
            counts = None
            if self.loss_weight is not None and self._is_last and call != "forward":
                if expected is None:
                    raise ArgumentError(
                        "the last stage has a loss_weight, but was given no targets"
                    )
                counts = weights_of(self.loss_weight, goals)
            if call == "step":
                sources, goals = (list(map(upstream.detach, each)) for each in (sources, goals))
            call_info = CallInfo(call, given, expected, counts, isinstance(inputs, Microbatches))
            calls = gather_values(ranks.begin_call(_CALL), call_info, _CALL)
        sizes = agree(grid, calls)
        if self._replica.shards_gradients and len(set(map(len, sizes))) > 1:
            with ranks.abort_on_error():
                raise MismatchError(
                    f"replicas have {sorted(set(map(len, sizes)))} micro-batches, but those of a "
                    "fully sharded pipeline need the same number"
                )
        weights = loss_weights(grid, calls, sizes)
        own, whole = weights[grid.replica], sum(map(sum, weights))
        checks_divisors = counts is None and sum(map(len, sizes)) > 1
        was_cut = any(each.was_cut for each in calls)
        total = torch.tensor(0.0 if whole else math.nan, dtype=torch.float64, device="cpu")
        outputs: list[Any] = []
        divisors: list[tuple[dict[str, torch.Tensor | int], int]] = []

        def compute_loss(microbatch: int, output: Any) -> torch.Tensor | None:
            nonlocal total
            if call == "forward":
                outputs.append(tree_map_only(torch.Tensor, torch.clone, output))
                return None
            found: dict[str, torch.Tensor | int] = {}
            watching = checks_divisors and call == "evaluate"
            with LabelCounts(found) if watching else contextlib.nullcontext():
                loss = self._loss(output, goals[microbatch : microbatch + 1])
            if checks_divisors:
                found.update(divisors_in(loss, None if was_cut else grid.replica))
                divisors.append((found, sizes[grid.replica][microbatch]))
            if not own[microbatch]:  # a mean of nothing
                return loss.detach()
            share = own[microbatch] / whole
            total = total.add(loss.detach(), alpha=share / grid.parts)  # on the loss's device
            # The replicas' gradients are averaged, and their batches may differ in size.
            return (scale(loss) if scale else loss) * (share * grid.replicas)

        with ranks.abort_on_error():
            run = StageRun(self._stages, sources, compute_loss, training=call == "step")
            if call == "step":
                self._train(run, len(own), upstream)
            else:
                for instruction in self._instructions("forward", len(own)):
                    run.execute(instruction)
            for channel in self._stages.channels.values():
                channel.flush()
            seen: Divisors = {}
            for found, examples in divisors:
                for key, divisor in found.items():
                    seen.setdefault(key, set()).add((float(divisor), examples))
            results = gather_values(ranks.everyone, (float(total), seen), _CALL)
        require_even([each for _, each in results])
        loss = sum(part for part, _ in results)
        return torch.tensor(loss, dtype=torch.float64, device="cpu"), outputs

    @property
    def _is_last(self) -> bool:
        return self.grid.place == self.grid.depth - 1

    def _cut(self, batch: Any, is_read: bool, what: str) -> tuple[list[Any], list[int] | None]:
        if not is_read or batch is None:
            return [], None
        limit = abi.GW_MAX_FORWARD_PASSES // len(self._stages.modules)
        return cut(batch, self.microbatches, limit, what)

    def _instructions(self, kind: str, count: int) -> list[Instruction]:
        return _program(kind, self.grid.place, self.grid.depth, self._stages.count, count)

    def _loss(self, output: Any, targets: Sequence[Any]) -> torch.Tensor:
        if self.loss_fn is None:
            if targets and self.loss_weight is None:
                raise ArgumentError("the last stage was given targets, but no loss_fn")
            loss = output
        else:
            loss = self.loss_fn(output, *targets)
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            found = list(loss.shape) if isinstance(loss, torch.Tensor) else type(loss).__name__
            raise ArgumentError(f"the loss must be a tensor with one element, not {found}")
        return loss if loss.dim() == 0 else loss.reshape(())

    def _train(self, run: StageRun, count: int, upstream: Upstream) -> None:
        replica, program = self._replica, self._instructions(self.schedule, count)
        unmark_gradients(replica.weights)
        replica.refresh()
        replica.buffers.broadcast()
        self._ranks.ties.begin()
        last = next((each for each in reversed(program) if each.action in _WEIGHT_ACTIONS), None)
        for instruction in program:
            replica.capture.automatic = instruction is last  # so the average overlaps with it
            run.execute(instruction)
        replica.capture.automatic = False
        upstream.backward()
        # Not at the end of the backward pass, where the previous stage would wait for the replicas.
        replica.capture.finish()
        self._ranks.ties.finish()
        if self._ranks.model.size > 1:
            mark_gradients(replica.weights)


class _InTurn:
    """Runs the stages of a pipeline of one rank in turn, with nothing to send."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self._first, *self._rest = modules
        self.forward = self._first.forward  #: whose signature says how to pass a dict

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        output = self._first(*arguments, **named)
        for module in self._rest:
            output = module(*as_arguments(output))
        return output
