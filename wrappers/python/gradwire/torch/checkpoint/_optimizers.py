"""An optimizer's part in a checkpoint. The library saves and loads its state arrays itself."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ...checkpoint import Checkpoint
from ...errors import ArgumentError
from .._replica.param_info import info_of, removed
from ..optim import Optimizer
from ..optim._engine import Engine
from ._model import Model


def has_optimizer_state(values: object, depth: int = 0) -> bool:
    """Whether the user's values hold the state dict of one of torch's optimizers."""
    if isinstance(values, Mapping) and values.keys() >= {"state", "param_groups"}:
        return True
    inner = values.values() if isinstance(values, Mapping) else values
    is_container = isinstance(values, Mapping | list | tuple) and depth < 3
    return is_container and any(has_optimizer_state(each, depth + 1) for each in inner)  # type: ignore[attr-defined]


def require_ours(optimizers: Sequence[object]) -> None:
    for each in optimizers:
        if not isinstance(each, Optimizer):
            raise ArgumentError(
                f"{type(each).__name__} is not one of gwt.optim's optimizers: pass its "
                "state_dict() in `values`"
            )


def engine_of(optimizer: Optimizer) -> Engine:
    """Up to date, and with the weights' current addresses. Collective."""
    optimizer._prepare(to_step=False)
    optimizer._bind(gradients=False)
    assert optimizer._engine is not None
    return optimizer._engine


def add_state(
    checkpoint: Checkpoint,
    prefix: str,
    engines: Iterable[Engine],
    names: Mapping[int, str],
    prefix_of: Callable[[str], str] | None = None,
) -> None:
    """`names` are those that the model's parameters have in the checkpoint, by their ids.

    `prefix_of` is for a load of names that were saved under several prefixes.
    """
    for number, engine in enumerate(engines):
        own: list[str | None] = [None] * len(engine.listed.entries)  # None leaves an entry out
        for member in engine.members:
            weights, known_as = member.entry.weights, member.entry.name
            name = own[engine.index(member)] = names.get(id(weights))
            if name is None and (weights not in removed or info_of(weights)):
                raise ArgumentError(f'the optimizer has "{known_as}", but the model does not')
        prefixes = [name and prefix_of(name) if prefix_of else prefix for name in own]
        for each in sorted({each for each in prefixes if each is not None} or {prefix}):
            part = [name if at == each else None for name, at in zip(own, prefixes, strict=True)]
            checkpoint.add_optimizer(engine.optimizer, f"{each}optimizer{number}.", part)


def begin_load(
    optimizer: Optimizer, saved: Mapping[str, Any], model: Model, undo: contextlib.ExitStack
) -> None:
    """Loads the parameter groups first, since they decide what state there is. Collective."""
    optimizer._forget_arrays(optimizer._prepare().members)
    undo.callback(vars(optimizer).update, dict(vars(optimizer)), _changes=-1)
    for group in optimizer.param_groups:
        undo.callback(group.update, dict(group))
        undo.callback(group.clear)
    for group, values in zip(optimizer.param_groups, saved.get("groups", ()), strict=False):
        # The rule stays, so that the library refuses the state of another.
        group.update(e for e in values.items() if e[0] not in ("rule", "decoupled_weight_decay"))
    optimizer._had_momentum = set(saved.get("had_momentum", ()))
    # With no wrapper, only a gradient would tell these, and 8-bit state is laid out by their rows.
    tables = {
        id(model.parameters[key]) for key in saved.get("tables", ()) if key in model.parameters
    }
    optimizer._tables, optimizer._changes = optimizer._tables | tables, -1
    optimizer._prepare()


def end_load(optimizer: Optimizer, saved: Mapping[str, Any], model: Model) -> None:
    """The library has loaded hyperparameters too, which the parameter groups overrule."""
    assert optimizer._engine is not None
    optimizer._engine.set_rules(optimizer._rules(), always=True)
    optimizer._last_report()
    optimizer._scale_was_read = False
    for key, entry in saved.get("users_state", {}).items():
        if key in model.parameters:
            optimizer._state[model.parameters[key]].update(entry)
