"""What `.grad` holds under a sharded optimizer, where no rank has the whole average."""

from __future__ import annotations

import itertools
import weakref
from typing import Any, NoReturn, Protocol

import torch

from ...errors import StateError
from .. import _compat
from .accumulation import joined_rows, require_layout
from .param_info import ParamInfo

_versions = itertools.count()


class Hidden(Protocol):
    """What lies behind a placeholder."""

    name: str
    advice: str  #: why it cannot be read, and what to do instead

    def add(self, gradient: torch.Tensor) -> None: ...

    def zero(self) -> None: ...


class ShardedGradient:
    """This rank's sum of one parameter's gradients, kept for a sharded optimizer.

    It counts only while `.grad` is its placeholder, so zero_grad() on anything clears it.
    """

    advice = (
        "with shard=True no rank has the whole average. Give the optimizer max_grad_norm in place "
        "of clip_grad_norm_, and loss_scale in place of GradScaler; its `report` has the norm"
    )

    def __init__(self, optimizer: object) -> None:
        self.optimizer: weakref.ref[Any] = weakref.ref(optimizer)
        self.sum: torch.Tensor | None = None
        #: A step has consumed the sum. More gradients may come, as in a GAN, but are ignored.
        self.spent = False
        self.version = next(_versions)  #: changes with the sum, and is no other sum's

    def start(self, info: ParamInfo, first: torch.Tensor) -> None:
        """Starts a sum with the first gradient since `.grad` was None."""
        self.name, self.sum, self.spent = info.name, first, False
        self.version = next(_versions)
        self._sparse, self._float32_sum = first.is_sparse, info.float32_sum
        if self._float32_sum is not None:
            self._float32_sum.reset(has_terms=True)
        info.weights.grad = Placeholder(self, info.weights)

    def add(self, gradient: torch.Tensor) -> None:
        require_layout(self.name, gradient, self._sparse)
        assert self.sum is not None
        if self.spent:
            return
        self.version = next(_versions)
        if self._sparse:
            self.sum = joined_rows(self.sum, gradient)
        elif self._float32_sum is not None:
            self.sum = self._float32_sum.add(self.sum, gradient)
        else:
            self.sum.add_(gradient)

    def zero(self) -> None:
        assert self.sum is not None
        self.sum = torch.zeros_like(self.sum) if self._sparse else self.sum.zero_()
        self.spent, self.version = False, next(_versions)
        if self._float32_sum is not None:
            self._float32_sum.reset()

    def require_unspent(self) -> None:
        if self.spent:
            raise StateError(
                f'the gradient of "{self.name}" was used up by a step with shard=True: '
                "call zero_grad() after each step"
            )


class Placeholder(torch.Tensor):
    """Has a gradient's shape and type. Autograd may add to it and anyone may zero it; no more."""

    __torch_function__ = _compat.no_torch_function

    @staticmethod
    def __new__(cls: type[Placeholder], gradient: Hidden, like: torch.Tensor) -> Any:
        return _compat.tensor_without_memory(cls, like, like.device)

    def __init__(self, gradient: Hidden, like: torch.Tensor) -> None:
        self.gradient = gradient

    @classmethod
    @_compat.hook_not_compiled
    def __torch_dispatch__(  # type: ignore[override]
        cls, operator: Any, types: Any, arguments: Any = (), named: Any = None
    ) -> Any:
        leaves = _compat.tree_leaves((arguments, named))
        found = [each for each in leaves if isinstance(each, cls)]
        if operator is torch.ops.aten.zero_.default:
            found[0].gradient.zero()
        elif operator is _compat.foreach_zero:
            for each in arguments[0]:
                each.zero_()
            return None
        elif (
            operator is torch.ops.aten.add_.Tensor
            and _compat.in_backward()
            and found[0] is arguments[0]
        ):
            found[0].gradient.add(arguments[1])
        else:
            found[0]._refuse()
        return found[0]

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        name, advice = self.gradient.name, self.gradient.advice
        raise StateError(f'the gradient of "{name}" cannot be used: {advice}')

    # These would read memory without passing through torch's dispatcher.
    data_ptr = numpy = tolist = __dlpack__ = __reduce_ex__ = _refuse

    def __repr__(self, *, tensor_contents: Any = None) -> Any:  # type: ignore[override]
        return f'<the gradient of "{self.gradient.name}", which is hidden: {self.gradient.advice}>'
