"""Pipeline parallelism: a model cut into stages, which ranks run on micro-batches in turn."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

import torch
from torch import nn

from ..errors import ArgumentError, Error, MismatchError, UnsupportedError
from ..schedule import Instruction, Schedule, ScheduleKind
from ._batches import Intent, agree, as_arguments, cut
from ._collectives import sum_in_place
from ._devices import first_card
from ._reduction import Reduction
from ._replica import Replica
from ._stage_run import StageRun, Stages
from ._tensors import broadcast_tensors
from ._ties import Ties
from .channel import Channel
from .checkpoint import Part
from .grid import Grid, gather_values, split
from .parallel import DistributedDataParallel

_SCHEDULES = ("gpipe", "1f1b", "interleaved", "zero_bubble")
_WEIGHT_ACTIONS = ("backward", "backward_weights")


@functools.lru_cache(maxsize=32)
def _program(kind: str, rank: int, ranks: int, stages: int, count: int) -> list[Instruction]:
    if not count:
        return []
    named = cast(ScheduleKind, kind)
    return list(Schedule(named, rank=rank, ranks=ranks, stages=stages, microbatches=count))


class _StepReduction(Reduction):
    def _queue_finish(self) -> None:
        """The step ends the window, so that the previous stage does not wait for the replicas."""


class Pipeline(nn.Module):
    """This rank's stages of a model. Making it and each of its steps are collective over `grid`.

    `stages` is one module, or for the interleaved schedule those that `Grid.stages` numbers. What a
    stage returns becomes the arguments of the next. `loss_fn(output, targets)` gives the mean over
    a micro-batch. `tied` names the weights that other stages also hold, under the same name.

    With tensor-parallel parts, `partitioned` lists the positions of a stage's tuple that all parts
    have alike, and `replicated` the parameters that they do.
    """

    stages: nn.ModuleDict
    grid: Grid
    microbatches: int
    loss_fn: Callable[..., torch.Tensor] | None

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
    ) -> None:
        super().__init__()
        self.grid = grid = Grid() if grid is None else grid
        self.microbatches, self.schedule = microbatches, schedule.replace("-", "_")
        vars(self)["loss_fn"] = loss_fn  # not a submodule: only the last stage may have it
        # Groups of its own, so that a failure ends this pipeline and no more.
        self._ranks = split(grid.context.world)
        self._groups = [self._ranks]
        with self._failing_together():
            modules = list(stages) if isinstance(stages, Sequence | nn.ModuleList) else [stages]
            self._check(modules)
            numbered = dict(zip(grid.stages(len(modules) * grid.depth), modules, strict=True))
            # Keyed by their place in the whole model, so that no name repeats between ranks.
            part = f"_part{grid.part}" if grid.parts > 1 else ""
            self.stages = nn.ModuleDict({f"{at}{part}": each for at, each in numbered.items()})
            self._connect(numbered, partitioned)
            self._tie(tied or {}, replicated)

    def _check(self, modules: Sequence[nn.Module]) -> None:
        if self.schedule not in _SCHEDULES:
            raise ArgumentError(f"schedule is {self.schedule!r}, but must be one of {_SCHEDULES}")
        if not isinstance(self.microbatches, int) or self.microbatches < 1:
            raise ArgumentError(f"microbatches is {self.microbatches!r}, but must be 1 or more")
        if len(modules) > 1 and self.schedule != "interleaved":
            raise ArgumentError('several stages on a rank need schedule="interleaved"')
        wrappers = DistributedDataParallel | nn.parallel.DistributedDataParallel
        if any(isinstance(module, wrappers) for module in modules):
            raise UnsupportedError(
                "give Pipeline the bare stage: with grid=gwt.Grid(depth) it averages over replicas"
            )
        grid = self.grid
        mine = (
            f"{self.schedule} with {len(modules)} stages a rank, {grid.depth} deep x {grid.parts}"
        )
        for rank, theirs in enumerate(gather_values(self._ranks, mine)):
            if theirs != mine:
                raise MismatchError(f"rank {self._ranks.rank} has {mine}, but rank {rank} {theirs}")

    def _connect(self, modules: Mapping[int, nn.Module], partitioned: Collection[int]) -> None:
        grid = self.grid
        line, replicas = split(self._ranks, grid.part).grid(grid.depth)
        self._model = split(self._ranks, grid.replica)
        partition = split(self._model, grid.place) if grid.parts > 1 else None
        self._replica = Replica(grid.context, replicas, stages=self._model)
        self._groups += filter(None, [line, self._model, partition, self._replica.group])
        self._replica.place(self)
        self._reduction = _StepReduction(self, self._replica) if grid.replicas > 1 else None
        if self._reduction is not None:
            self._reduction.automatic = False
        broadcast_tensors(self._replica.group, [*self.parameters(), *self.buffers()], 0)
        if grid.depth == 1:
            self._stages = Stages({0: functools.partial(_in_turn, modules.values())}, {}, 1, ())
            return
        count = len(modules) * grid.depth
        ends = {at: at + 1 for at in modules if at + 1 < count} | {
            at - 1: at - 1 for at in modules if at
        }
        card = first_card(self.parameters())
        channels = {
            at: Channel(
                other % grid.depth,
                f"after stage {at}",
                group=line,
                partition=partition,
                cuda_device=card,
            )
            for at, other in ends.items()
        }
        self._stages = Stages(modules, channels, count, partitioned if partition else ())

    def _tie(self, tied: Mapping[str, torch.Tensor], replicated: Iterable[torch.Tensor]) -> None:
        """A replicated weight is tied across the parts, each of which gives its share."""
        grid, alike = self.grid, set(map(id, replicated))
        suffix = f" of part {grid.part}" if grid.parts > 1 else ""
        names = {name + suffix * (id(each) not in alike): each for name, each in tied.items()}
        for name, weights in self.named_parameters():
            if id(weights) in alike and grid.parts > 1:
                if weights.requires_grad:
                    weights.register_hook(lambda each, parts=grid.parts: each / parts)
                if not any(weights is each for each in tied.values()):
                    names[name.replace(f"_part{grid.part}.", ".", 1)] = weights
        self._ties = Ties(self._model, self._replica, names)
        self._groups += self._ties.groups

    def _checkpoint_part(self) -> Part:
        """What `gwt.save` and `gwt.load` need to make one checkpoint of all the stages."""
        if len(self.stages) == 1:
            ((key, stage),) = self.stages.items()
            return Part(self._ranks, stage, f"stages.{key}.")
        return Part(self._ranks, self.stages, f"stages.{'+'.join(self.stages)}.")

    @contextlib.contextmanager
    def _failing_together(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            cause = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            reason = cause.replace("\0", "").encode(errors="replace").decode()
            for group in self._groups:
                group.abort(reason)
            raise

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
        if scale is None and self.grid.place == self.grid.depth - 1:
            optimizers = filter(None, (each() for each in self._replica.optimizers))
            if any(each._options["loss_scale"] not in (None, 1) for each in optimizers):
                with self._failing_together():
                    raise ArgumentError(
                        "the optimizer has a loss_scale: pass scale=optimizer.scale"
                    )
        with torch.enable_grad():
            return self._run("step", inputs, targets, scale)[0]

    def evaluate(self, inputs: Any = None, targets: Any = None) -> torch.Tensor:
        """The batch's mean loss, on every rank, with no backward pass."""
        with torch.no_grad():
            return self._run("evaluate", inputs, targets)[0]

    def forward(self, inputs: Any = None) -> list[Any]:
        """On the last stage, the output for each micro-batch, with no gradients. Else []."""
        with torch.no_grad():
            return self._run("forward", inputs, None)[1]

    def _run(
        self, call: str, inputs: Any, targets: Any, scale: Callable[..., Any] | None = None
    ) -> tuple[torch.Tensor, list[Any]]:
        grid = self.grid
        with self._failing_together():
            sources, given = self._cut(inputs, grid.place == 0, "inputs")
            goals, expected = self._cut(targets, grid.place == grid.depth - 1, "targets")
            intents = gather_values(self._ranks, Intent(call, given, expected))
        sizes = agree(grid, intents)
        own, examples = sizes[grid.replica], sum(map(sum, sizes))
        total, outputs = torch.zeros((), dtype=torch.float64), []

        def conclude(microbatch: int, output: Any) -> torch.Tensor | None:
            nonlocal total
            if call == "forward":
                outputs.append(output)
                return None
            loss = self._loss(output, *goals[microbatch : microbatch + 1])
            share = own[microbatch] / examples
            total = torch.add(
                total, loss.detach(), alpha=share / grid.parts
            )  # on the loss's device
            # The replicas' gradients are averaged, and their batches may differ in size.
            return (scale(loss) if scale else loss) * (share * grid.replicas)

        with self._failing_together():
            run = StageRun(self._stages, sources, conclude, training=call == "step")
            if call == "step":
                self._train(run, len(own))
            else:
                for instruction in self._instructions("forward", len(own)):
                    run.execute(instruction)
            for channel in self._stages.channels.values():
                channel.flush()
            sum_in_place(self._ranks, total := total.cpu())
        return total, outputs

    def _cut(self, batch: Any, is_read: bool, what: str) -> tuple[list[Any], list[int] | None]:
        return cut(batch, self.microbatches, what) if is_read and batch is not None else ([], None)

    def _instructions(self, kind: str, count: int) -> list[Instruction]:
        return _program(kind, self.grid.place, self.grid.depth, self._stages.count, count)

    def _loss(self, output: Any, *targets: Any) -> torch.Tensor:
        if self.loss_fn is None and targets:
            raise ArgumentError("the last stage was given targets, but no loss_fn")
        loss = output if self.loss_fn is None else self.loss_fn(output, *targets)
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            found = list(loss.shape) if isinstance(loss, torch.Tensor) else type(loss).__name__
            raise ArgumentError(f"the loss must be a tensor with one element, not {found}")
        return loss.reshape(())

    def _train(self, run: StageRun, count: int) -> None:
        reduction, program = self._reduction, self._instructions(self.schedule, count)
        if reduction is None:
            self._replica.place(self)
        else:
            reduction.refresh()
            broadcast_tensors(self._replica.group, self.buffers(), 0)
        self._ties.begin()
        last = next((each for each in reversed(program) if each.action in _WEIGHT_ACTIONS), None)
        for instruction in program:
            if reduction is not None:
                reduction.automatic = instruction is last  # buckets leave while that one runs
            run.execute(instruction)
        if reduction is not None:
            reduction.automatic = False
            reduction.finish()
        self._ties.finish()


def _in_turn(modules: Iterable[nn.Module], *arguments: Any) -> Any:
    """A pipeline of one rank has nothing to send."""
    output: Any = arguments
    for module in modules:
        output = module(*as_arguments(output))
    return output
