"""A scattered parameter keeps its identity, but changes class as it is gathered and dropped."""

from __future__ import annotations

import functools
import types
import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.autograd.graph import get_gradient_edge

from ...errors import StateError, UnsupportedError
from .. import _compat

if TYPE_CHECKING:
    from ...sharding import Sharding
    from .weights import Unit


@dataclass(eq=False)
class Member:
    """One fully sharded parameter."""

    weights: torch.Tensor
    name: str
    unit: Unit
    index: int  #: in its sharding
    form: torch.Tensor  #: on the meta device, laid out as it is when gathered
    kind: type[torch.Tensor]  #: the parameter's own class
    offset: int = 0  #: in its unit, in bytes
    version: int | None = None  #: after the last change that was allowed; None until gathered
    checksum: torch.Tensor | None = None  #: the same, while the program's own scope holds it

    @property
    def sharding(self) -> Sharding:
        return self.unit.sharding


#: By the id of the weights, which their Member keeps alive.
scattered: weakref.WeakValueDictionary[int, Member] = weakref.WeakValueDictionary()
#: The same for tables, in either layout.
tables: weakref.WeakValueDictionary[int, Member] = weakref.WeakValueDictionary()
_LOOKUPS = (nn.functional.embedding, nn.functional.embedding_bag)
_get_data = torch.Tensor.data.__get__  # type: ignore[attr-defined]
set_data = torch.Tensor.data.__set__  # type: ignore[attr-defined]

# Torch's functions and methods, by name.
_ACCESSORS = {"__get__", "__set__", "__delete__"}
_READING_PROPERTIES = {"data", "T", "H", "mT", "mH", "real", "imag", "__cuda_array_interface__"}
_LAYOUT = {"stride", "is_contiguous", "storage_offset"}
_CONVERSIONS = {"to", "cpu", "cuda", "float", "double", "half", "bfloat16"}
_NEED_NO_VALUES = {
    *("size", "dim", "ndimension", "numel", "nelement", "element_size", "get_device", "__len__"),
    *("is_floating_point", "is_complex", "is_conj", "is_neg", "is_inference", "is_signed"),
    *("requires_grad_", "retain_grad", "register_hook", "register_post_accumulate_grad_hook"),
    *("new", "new_empty", "new_empty_strided", "new_full", "new_ones", "new_tensor", "new_zeros"),
    *("empty_like", "full_like", "ones_like", "rand_like", "randn_like", "zeros_like"),
    *("__dir__", _compat.have_compatible_types.__name__),
}


def needs_values(function: Any, name: str, arguments: Any, named: Any) -> bool:
    if name in _ACCESSORS:
        return getattr(function.__self__, "__name__", "") in _READING_PROPERTIES
    # As in x.new_tensor(weights), which reads its second argument.
    others = (*arguments[1:], *named.values()) if name.startswith("new") else ()
    return name not in _NEED_NO_VALUES or any(isinstance(each, Dropped) for each in others)


def _member(weights: torch.Tensor) -> Member:
    if (member := scattered.get(id(weights))) is None:
        raise StateError("this parameter was fully sharded, and its model is gone")
    return member


def _changes_nothing(weights: torch.Tensor, function: Any, arguments: Any, named: Any) -> bool:
    """For a conversion, such as each that `model.to(its device)` makes."""
    empty = weights.new_empty(0)
    keeps_layout = named.get("memory_format") in (None, torch.preserve_format)
    return keeps_layout and function(empty, *arguments[1:], **named) is empty


class Dropped(nn.Parameter):
    """Has a parameter's shape and type. Reading its values gathers them, or else is an error."""

    @classmethod
    @_compat.not_compiled
    def __torch_function__(
        cls, function: Any, types: Any, arguments: Any = (), named: Any = None
    ) -> Any:
        named, name = named or {}, getattr(function, "__name__", "")
        if function in _LOOKUPS and (table := tables.get(id(arguments[1]))):
            return table.unit.owner.on_lookup(table, function, arguments[0], named)
        # torch.compile inspects a table before it finds that it must leave the look-up alone.
        is_inspected = bool(arguments) and id(arguments[0]) in tables and _compat.is_being_traced()
        if is_inspected or not needs_values(function, name, arguments, named):
            with _compat.DisableTorchFunctionSubclass():
                return function(*arguments, **named)
        first = arguments[0] if arguments and isinstance(arguments[0], Dropped) else None
        if first is not None and name in _LAYOUT:
            return function(_member(first).form, *arguments[1:], **named)
        if name in _CONVERSIONS and first is not None:
            if _changes_nothing(first, function, arguments, named):
                return first
        elif function == set_data and arguments[0] is arguments[1]:
            return None
        elif function in (torch.autograd.grad, torch.autograd.backward):
            with _compat.DisableTorchFunctionSubclass():
                arguments, named = _compat.tree_map_only(
                    Dropped, get_gradient_edge, (arguments, named)
                )
            return function(*arguments, **named)
        for each in _compat.tree_leaves((arguments, named)):
            if isinstance(each, Dropped):
                need(each)
        # Both would pass over the gathered class's own `data`.
        if function == set_data:
            return setattr(arguments[0], "data", arguments[1])
        if function == _get_data:
            return arguments[0].data
        return function(*arguments, **named)

    def __repr__(self, *, tensor_contents: Any = None) -> Any:  # type: ignore[override]
        return f"<a fully sharded parameter, {self.dtype}{list(self.shape)}, that is not gathered>"


def need(weights: torch.Tensor) -> None:
    """Gathers a dropped parameter that is about to be read, or raises."""
    member = _member(weights)
    member.unit.owner.on_read(member)


class LookedUp(nn.Parameter):
    """A table in a single copy, while its model runs. Otherwise it is a plain parameter."""

    @classmethod
    @_compat.not_compiled
    def __torch_function__(
        cls, function: Any, types: Any, arguments: Any = (), named: Any = None
    ) -> Any:
        if function in _LOOKUPS and (table := tables.get(id(arguments[1]))):
            return table.unit.owner.on_lookup(table, function, arguments[0], named)
        with _compat.DisableTorchFunctionSubclass():
            return function(*arguments, **named or {})


class Gathered(nn.Parameter):
    """A plain parameter, except that writes through `.data` count in its version too."""

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, values: torch.Tensor) -> None:
        if (values.dtype, values.shape, values.device) != (self.dtype, self.shape, self.device):
            raise UnsupportedError(
                f'parameter "{_member(self).name}" is fully sharded, so it cannot get another '
                "type, shape or device: convert the model before sharding it"
            )
        if values is not self:
            self.detach().copy_(values)

    def _plain_copy(self) -> torch.Tensor:
        copy = nn.Parameter(self.detach().clone(), self.requires_grad)
        copy.__class__ = _member(self).kind  # type: ignore[assignment]
        return copy

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return memo.setdefault(id(self), self._plain_copy())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._plain_copy().__reduce_ex__(protocol)


@functools.cache
def class_of(state: type[torch.Tensor], kind: type[torch.Tensor]) -> Any:
    """`state` is one of the classes above, and `kind` the parameter's own class."""
    return state if kind is nn.Parameter else types.new_class(kind.__name__, (state, kind))
