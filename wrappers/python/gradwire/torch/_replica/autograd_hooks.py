"""Where a parameter's gradient leaves autograd."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from .._compat import accumulating_node, current_node, hook_not_compiled, not_compiled
from .accumulation import joined_rows
from .param_info import Slot
from .placeholder import Placeholder

Gradients = tuple[torch.Tensor | None, ...]


@hook_not_compiled
def _before_accumulating(slot: Slot, gradients: Gradients) -> Gradients | None:
    """Does the sums that autograd would round, and hands it the total as a first gradient."""
    weights, term, exact = slot.weights, gradients[0], slot.float32_sum
    if term is None:
        return None
    if slot.parts > 1:
        term = term / slot.parts
    total = weights.grad
    if isinstance(total, Placeholder):
        return (term,)
    if total is None or total.layout != term.layout or torch.is_grad_enabled():
        if exact is not None:
            exact.reset()
            exact.has_terms = True
        return (term,) if slot.parts > 1 else None
    if not term.is_sparse and exact is None:
        return (term,)
    weights.grad = None
    total = total.detach()
    return (joined_rows(total, term) if term.is_sparse or not exact else exact.add(total, term),)


class Hook:
    """Gradients are taken on the accumulating node, so that the user's own hooks have run first,
    as under torch's DDP. A change of type or device replaces that node unannounced, so a hook on
    the tensor sees to it in each pass.
    """

    __torch_unserializable__ = True  # or pickling the weights would warn of it

    def __init__(self, slot: Slot, after: Callable[[Gradients, Gradients], None]) -> None:
        self._slot, self._after = slot, after
        self._node: Any = None
        self._on_node: list[Any] = []
        self._on_tensor = slot.weights.register_hook(self)

    @hook_not_compiled
    def __call__(self, _: torch.Tensor) -> None:
        if current_node() is not self._node:
            self._attach()

    @not_compiled
    def _attach(self) -> None:
        slot = self._slot
        if (node := accumulating_node(slot.weights)) is None:
            return
        self.detach()
        self._node = node
        if slot.sparse or slot.float32_sum is not None or slot.parts > 1:
            self._on_node.append(
                node.register_prehook(functools.partial(_before_accumulating, slot))
            )
        if not slot.local:
            self._on_node.append(node.register_hook(self._after))

    def detach(self) -> None:
        """Until the next gradient, when it looks at its slot again."""
        self._node = None
        while self._on_node:
            self._on_node.pop().remove()

    def remove(self) -> None:
        self.detach()
        self._on_tensor.remove()


def remove_all(hooks: Mapping[Slot, Hook]) -> None:
    for each in hooks.values():
        each.remove()
