"""How much each micro-batch's mean loss counts in the whole batch's."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ...errors import ArgumentError
from .._compat import TorchDispatchMode, output_shape, saved_by

_MEAN = 1  # of torch's reductions
_MOST_NODES = 64
_CROSS_ENTROPIES = torch.ops.aten.nll_loss_forward, torch.ops.aten.nll_loss2d_forward

#: For each divisor in the loss: what it was in a micro-batch, and that one's examples.
Divisors = dict[str, set[tuple[float, int]]]


def weights_of(loss_weight: Callable[[Any], Any], targets: Sequence[Any]) -> list[float]:
    weights = [float(loss_weight(each)) for each in targets]
    for weight in weights:
        if not 0 <= weight < math.inf:
            raise ArgumentError(f"loss_weight gave {weight}, but must give a finite 0 or more")
    return weights


def divisors_in(loss: torch.Tensor, replica: int | None) -> dict[str, torch.Tensor | int]:
    """What the last nodes of a loss's graph show that it was divided by.

    Plain means are compared within one `replica`'s batch, where only a mask can make them differ.
    None says that the user has cut that batch, perhaps into several shapes.
    """
    found: dict[str, torch.Tensor | int] = {}
    kinds: Counter[str] = Counter()
    nodes: list[Any] = [loss.grad_fn] if loss.grad_fn else []
    for node in nodes:
        kind, following = node.name(), [each for each, _ in node.next_functions]
        kinds[kind] += 1
        if kind == "DivBackward0" and following[1] is None and not saved_by(node, "other").dim():
            found[f"division {kinds[kind]}"] = saved_by(node, "other").detach()
        if len(nodes) > _MOST_NODES or output_shape(node):
            continue
        is_mean = kind == "MeanBackward0" or saved_by(node, "reduction") == _MEAN
        if is_mean and kind.startswith("NllLoss"):
            found[f"labels {kind} {kinds[kind]}"] = saved_by(node, "total_weight").detach()
        elif is_mean and replica is not None and following[0] is not None:
            shape = output_shape(*node.next_functions[0])
            found[f"division in {kind} {kinds[kind]} of replica {replica}"] = math.prod(shape)
        nodes += [each for each in following if each is not None and each not in nodes]
    return found


class LabelCounts(TorchDispatchMode):
    """Records what cross-entropies divide by, when there is no graph to look at."""

    def __init__(self, found: dict[str, torch.Tensor | int]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._found = found

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = func(*args, **kwargs or {})
        if func.overloadpacket in _CROSS_ENTROPIES and args[3] == _MEAN:
            self._found[f"labels {len(self._found)}"] = results[1]
        return results


def require_even(everyone: Sequence[Divisors]) -> None:
    """Micro-batches count by their examples, which is right only if each loss is their mean."""

    def is_constant(values: Sequence[float]) -> bool:
        return math.isclose(min(values), max(values), rel_tol=1e-6)

    for key in sorted({key for own in everyone for key in own}):
        seen = sorted({each for own in everyone for each in own.get(key, ())})
        if key.startswith("division") and is_constant([divisor for divisor, _ in seen]):
            continue
        shares = [divisor / examples for divisor, examples in seen]
        if not is_constant(shares):
            few, many = (seen[shares.index(pick(shares))] for pick in (min, max))
            raise ArgumentError(
                f"the loss is a mean over {few[0]:g} terms in a micro-batch of {few[1]} examples, "
                f"but over {many[0]:g} in one of {many[1]}. Say how much each counts, as in "
                "loss_weight=lambda targets: (targets != -100).sum()"
            )
