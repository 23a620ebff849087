"""Adds up a parameter's gradients over several backward passes, with no loss of precision."""

from __future__ import annotations

import torch

from ...context import Context
from ...errors import UnsupportedError
from .._devices import gpu_of, stream_on
from .._tensors import from_torch, is_compact


def require_layout(name: str, gradient: torch.Tensor, sparse: bool) -> None:
    if sparse and not gradient.is_sparse:
        raise UnsupportedError(
            f'parameter "{name}" got a dense gradient, but its embedding has sparse=True'
        )
    if not sparse and gradient.layout != torch.strided:
        raise UnsupportedError(
            f'parameter "{name}" got a sparse gradient, but only the weight of an nn.Embedding or '
            "nn.EmbeddingBag with sparse=True can"
        )


def joined_rows(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """The sum of two sparse gradients. Repeated rows are left for the library to add in fp32."""
    if not first._nnz() or not second._nnz():
        return first if first._nnz() else second
    if first.sparse_dim() != second.sparse_dim():
        return first + second
    indices = torch.cat([first._indices(), second._indices()], dim=1)
    values = torch.cat([first._values(), second._values()])
    return torch.sparse_coo_tensor(indices, values, first.shape, check_invariants=False)


class Float32Sum:
    """The exact sum behind a 16-bit gradient, from its second term on.

    The gradient stays the record: wherever the user has changed it, it replaces the exact sum.

    An average is rounded to 16 bits too. So once passes go on after an average, each rank returns
    to its own exact sum, and averages that again. All ranks then do, or none.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._exact: torch.Tensor | None = None
        self._average: torch.Tensor | None = None
        self.reset()

    def reset(self) -> None:
        """For a gradient that is None, or that a step has used."""
        self.has_terms = self.is_average = self._is_exact = self._went_on = False

    def add(self, total: torch.Tensor, term: torch.Tensor) -> torch.Tensor:
        """Returns `total`, or a copy of it that has no gaps."""
        if not self.has_terms:
            self.has_terms = True
            return total.add_(term)
        self.resume(total)
        if total.is_neg() or total._is_zerotensor() or not is_compact(total):
            total = torch.empty_like(total).copy_(total)
            self._is_exact = False
        exact = self._start(total)
        if term.stride() != total.stride() or term.is_neg() or term._is_zerotensor():
            term = torch.empty_like(total).copy_(term)
        stream = stream_on(gpu_of(total))
        from_torch(total).accumulate(
            from_torch(term), from_torch(exact), self._context, stream=stream
        )
        return total

    def _start(self, total: torch.Tensor) -> torch.Tensor:
        exact = self._exact
        form = total.shape, total.stride(), total.device
        if exact is None or (exact.shape, exact.stride(), exact.device) != form:
            exact = self._exact = torch.empty_like(total, dtype=torch.float32).copy_(
                exact if exact is not None and self._is_exact else total
            )
        elif not self._is_exact:
            exact.copy_(total)
        self._is_exact = True
        return exact

    def resume(self, total: torch.Tensor, *, keeps_average: bool = True) -> None:
        """Turns an average back into this rank's term of the next one.

        Where ranks' terms are summed and not averaged, only one of them `keeps_average`.
        """
        if not self.is_average:
            return
        if self._went_on:
            assert self._exact is not None and self._average is not None
            is_untouched = (total == self._average) & (total != 0)  # or zero_grad() may have run
            rest = total if keeps_average else torch.zeros_like(total)
            total.copy_(torch.where(is_untouched, self._exact.to(total.dtype), rest))
        elif not keeps_average:
            total.zero_()
        self._start(total)
        self.is_average, self._went_on = False, True

    def averaged(self, average: torch.Tensor) -> None:
        self.has_terms = self.is_average = True
        self._is_exact = self._went_on
        self._average = average.detach().clone() if self._went_on else None
