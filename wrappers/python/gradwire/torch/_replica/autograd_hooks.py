"""The hooks through which a parameter's gradient leaves autograd."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from .._compat import current_node, hook_not_compiled, not_compiled
from .accumulation import joined_rows
from .param_info import ParamInfo
from .placeholder import Placeholder

Gradients = tuple[torch.Tensor | None, ...]


@hook_not_compiled
def _before_accumulating(info: ParamInfo, gradients: Gradients) -> Gradients | None:
    """Adds to `.grad` where autograd would round, and hands it the total as a first gradient."""
    weights, term, exact = info.weights, gradients[0], info.float32_sum
    if term is None:
        return None
    if info.parts > 1:
        term = term / info.parts
    total = weights.grad
    if isinstance(total, Placeholder):
        return (term,)
    if total is None or total.layout != term.layout or torch.is_grad_enabled():
        if exact is not None:
            exact.reset(has_terms=True)
        return (term,) if info.parts > 1 else None
    if not term.is_sparse and exact is None:
        return (term,)
    weights.grad = None
    total = total.detach()
    return (joined_rows(total, term) if term.is_sparse or not exact else exact.add(total, term),)


class GradientHooks:
    """One parameter's hooks.

    They are on its AccumulateGrad node, so that the user's own hooks have run first, as under
    torch's DDP. A change of type or device replaces that node, so a hook on the tensor checks it in
    each pass.
    """

    __torch_unserializable__ = True  # or pickling the weights would warn of it

    def __init__(
        self,
        info: ParamInfo,
        before: Callable[[Gradients], None],
        after: Callable[[Gradients, Gradients], None],
    ) -> None:
        """`before` is only for a fully sharded gradient."""
        self._info, self._before, self._after = info, before, after
        self._node: Any = None
        self._on_node = contextlib.ExitStack()
        self._on_tensor = info.weights.register_hook(self)

    @hook_not_compiled
    def __call__(self, _: torch.Tensor) -> None:
        if current_node() is not self._node:
            self._attach()

    @not_compiled
    def _attach(self) -> None:
        info, node = self._info, current_node()
        if getattr(node, "variable", None) is not info.weights:  # as in autograd.grad()
            return
        self.detach()
        self._node = node
        if info.accumulated:
            self._on_node.enter_context(node.register_prehook(self._before))
        elif info.sparse or info.float32_sum is not None or info.parts > 1:
            before = functools.partial(_before_accumulating, info)
            self._on_node.enter_context(node.register_prehook(before))
        if not info.local:
            self._on_node.enter_context(node.register_hook(self._after))

    def detach(self) -> None:
        """Unhooks the node. The next gradient hooks it again, as the `ParamInfo` then asks."""
        self._node = None
        self._on_node.close()

    def remove(self) -> None:
        self.detach()
        self._on_tensor.remove()


def remove_all(hooks: Mapping[ParamInfo, GradientHooks]) -> None:
    for each in hooks.values():
        each.remove()
