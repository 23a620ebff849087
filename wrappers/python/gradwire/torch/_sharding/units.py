"""Which of a model's parameters are gathered together."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping

import torch
from torch import nn

from ...errors import ArgumentError

#: A smaller module is not worth a collective of its own, and goes with the rest of the model.
_SMALLEST_BYTES = 1 << 20
Roots = Mapping[str, nn.Module]  #: a model, or a rank's stages, by what starts their names
UnitChoice = Collection[nn.Module | type[nn.Module]] | None


def _is_callable(module: nn.Module) -> bool:
    """And can be hooked. A compiled module's `forward` is an attribute, and no method."""
    if isinstance(module, torch.jit.ScriptModule):
        return False
    return getattr(module.forward, "__func__", None) is not nn.Module.forward


def _bytes_of(module: nn.Module) -> int:
    return sum(each.nbytes for each in module.parameters())


def _is_large(module: nn.Module) -> bool:
    return _bytes_of(module) >= _SMALLEST_BYTES


def _largest_block_in(module: nn.Module) -> float:
    """The backbone in Sequential(backbone, head) is no block, nor are Swin's largest stages."""
    sizes = list(map(_bytes_of, module.children()))
    if isinstance(module, nn.Sequential):
        return sum(sizes) / 2
    return sum(sizes) / 3 if len(set(sizes)) > 2 else math.inf


def _blocks_below(module: nn.Module) -> Iterator[nn.Module]:
    """The outermost items of lists, and modules outside those that have no children, if large.

    A block is not divided further, so that ranks may take different paths through its experts.
    """
    is_list = isinstance(module, nn.ModuleList | nn.Sequential)
    most = _largest_block_in(module)
    for child in filter(_is_large, module.children()):
        is_leaf = not any(map(_is_large, child.children()))
        is_item = is_list and type(child) is not nn.Sequential and _bytes_of(child) <= most
        if _is_callable(child) and (is_leaf or is_item):
            yield child
        else:
            yield from _blocks_below(child)


def _chosen(roots: Roots, choice: UnitChoice) -> list[nn.Module]:
    if choice is None:
        return [block for root in roots.values() for block in _blocks_below(root)]
    modules = [each for root in roots.values() for each in root.modules()]
    found = []
    for wanted in choice:
        matches = [each for each in modules if type(each) is wanted or each is wanted]
        if not matches or not all(map(_is_callable, matches)):
            name = (wanted if isinstance(wanted, type) else type(wanted)).__name__
            raise ArgumentError(f"units has a {name}, but the model calls no such module")
        found += matches
    return found


class UnitPlan:
    """A parameter belongs to the innermost chosen module that has it, or else to its root.

    One that is tied belongs to the first.
    """

    def __init__(self, roots: Roots, choice: UnitChoice) -> None:
        self._chosen = {*_chosen(roots, choice), *roots.values()}
        self.unit_of: dict[int, str] = {}  #: by the id of each parameter
        #: The modules that get hooks, with the parameters that each needs while it runs.
        self.needs: dict[nn.Module, list[torch.Tensor]] = {}
        for prefix, root in roots.items():
            name = prefix.rstrip(".")
            self._walk(root, name, name or type(root).__name__, in_block=False)

    def _walk(
        self, module: nn.Module, path: str, unit: str, *, in_block: bool
    ) -> list[torch.Tensor]:
        """Returns the parameters that are not in any chosen module below."""
        own: list[torch.Tensor] = list(module.parameters(recurse=False))
        for each in own:
            self.unit_of.setdefault(id(each), unit)
        for name, child in module.named_children():
            inner = f"{path}.{name}".lstrip(".")
            if child in self._chosen:
                self._walk(child, inner, inner, in_block=True)
            else:
                own += self._walk(child, inner, unit, in_block=in_block)
        # Outside the blocks, programs call parts of a model themselves, as generate() does.
        has_any = next(module.parameters(), None) is not None
        if has_any and _is_callable(module) and (module in self._chosen or not in_block):
            self.needs[module] = own
        return own
