"""The ways to call a process group's methods, such as `group.broadcast(tensor, root=0)`.

Torch's C++ resolves these overloads, but a Python method of the same name hides them all.
"""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist

#: For each collective, torch's keywords for its data, then what may follow in place of `opts`.
_FORMS = {
    "all_reduce": ("tensors|tensor", "op timeout"),
    "all_reduce_coalesced": ("tensors", ""),
    "reduce": ("tensors|tensor", "root op timeout"),
    "reduce_scatter": ("output_tensors|output input_tensors|input", "op timeout"),
    "reduce_scatter_single": ("outputTensor inputTensor", ""),
    "reduce_scatter_single_coalesced": ("outputs inputs", ""),
    "broadcast": ("tensors|tensor", "root timeout"),
    "all_gather": ("output_tensors input_tensors|input_tensor", "timeout"),
    "all_gather_coalesced": ("output_lists input_list", ""),
    "all_gather_single": ("output input", ""),
    "all_gather_single_coalesced": ("outputs inputs", ""),
    "gather": ("output_tensors input_tensors|input_tensor", "root timeout"),
    "scatter": ("output_tensors|output_tensor input_tensors", "root timeout"),
    "all_to_all": ("output_tensors input_tensors", ""),
    "all_to_all_single": ("output input output_split_sizes input_split_sizes", "timeout"),
    "barrier": ("", "timeout"),
}


class Overloads:
    """Turns any call of one method into its data, in lists where torch has them, and options."""

    def __init__(self, method: str) -> None:
        data, settings = _FORMS[method]
        self._method, self._settings = method, settings.split()
        self._data = [each.split("|") for each in data.split()]
        self._takes_lists = "|" in data

    def __call__(
        self, arguments: Sequence[Any], named: dict[str, Any]
    ) -> tuple[Sequence[Any], Any]:
        count = len(self._data)
        if len(arguments) == count + 1 and not named and hasattr(arguments[count], "asyncOp"):
            data, options = arguments[:count], arguments[count]  # as torch.distributed calls
        else:
            data = [*arguments[:count]]
            data += [self._take(names, named) for names in self._data[len(data) :]]
            options = self._options(arguments[count:], named)
        if self._takes_lists and (
            isinstance(data[0], torch.Tensor) or isinstance(data[-1], torch.Tensor)
        ):
            data = [[each] for each in data]
        return data, options

    def _take(self, names: list[str], named: dict[str, Any]) -> Any:
        for name in names:
            if name in named:
                return named.pop(name)
        raise TypeError(f"{self._method}() lacks its argument {names[-1]}")

    def _options(self, rest: Sequence[Any], named: dict[str, Any]) -> Any:
        if not rest and list(named) == ["opts"]:
            return named["opts"]
        if len(rest) > len(self._settings) or set(named) - set(self._settings[len(rest) :]):
            takes = ", ".join(self._settings) or "nothing"
            raise TypeError(f"after its tensors, {self._method}() takes opts, or else {takes}")
        given = dict(zip(self._settings, rest, strict=False)) | named
        op = given.get("op", dist.ReduceOp.SUM)
        return SimpleNamespace(
            reduceOp=op if hasattr(op, "op") else dist.ReduceOp(op),
            rootRank=given.get("root", 0),
            timeout=given.get("timeout"),
            asyncOp=True,
        )
