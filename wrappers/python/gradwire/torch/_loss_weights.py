"""How much each micro-batch's mean loss counts in the whole batch's."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..errors import ArgumentError

_MEAN = 1  # of torch's reductions
_MOST_NODES = 64

#: For each divisor in the loss: what it was in a micro-batch, and that one's examples.
Divisors = dict[str, set[tuple[float, int]]]


def weights_of(loss_weight: Callable[[Any], Any], targets: Sequence[Any]) -> list[float]:
    weights = [float(loss_weight(each)) for each in targets]
    for weight in weights:
        if not 0 <= weight < math.inf:
            raise ArgumentError(f"loss_weight gave {weight}, but must give a finite 0 or more")
    return weights


def divisors_in(loss: torch.Tensor) -> dict[str, torch.Tensor]:
    """What autograd's scalar nodes show that a loss was divided by, such as a count of labels."""
    found: dict[str, torch.Tensor] = {}
    kinds: Counter[str] = Counter()
    nodes: list[Any] = [loss.grad_fn] if loss.grad_fn else []
    for node in nodes:
        if len(nodes) > _MOST_NODES or len(node._input_metadata[0].shape):
            continue
        kind, following = node.name(), [each for each, _ in node.next_functions]
        kinds[kind] += 1
        if kind.startswith("NllLoss") and node._saved_reduction == _MEAN:
            found[f"labels {kind} {kinds[kind]}"] = node._saved_total_weight.detach()
        elif kind == "DivBackward0" and following[1] is None:
            found[f"division {kinds[kind]}"] = node._saved_other.detach()
        nodes += [each for each in following if each is not None and each not in nodes]
    return found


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
