"""Adds up a parameter's gradients over several backward passes, with no loss of precision."""

from __future__ import annotations

import torch

from ...context import Context
from ...errors import UnsupportedError
from .._compat import indices_of, is_lazy_zeros, nnz_of, values_of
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
    if not nnz_of(first) or not nnz_of(second):
        return first if nnz_of(first) else second
    if first.sparse_dim() != second.sparse_dim():
        return first + second
    indices = torch.cat([indices_of(first), indices_of(second)], dim=1)
    values = torch.cat([values_of(first), values_of(second)])
    return torch.sparse_coo_tensor(indices, values, first.shape, check_invariants=False)


class Float32Sum:
    """The float32 sum behind a 16-bit `.grad`, from its second backward pass on.

    `.grad` has the last word: wherever the user has changed it, its value replaces the sum's.

    Averaging rounds to 16 bits too. So if more passes follow an average, each rank goes back to its
    own float32 sum, which is later averaged again.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._exact: torch.Tensor | None = None
        self._average: torch.Tensor | None = None
        self.reset()

    def reset(self, *, has_terms: bool = False) -> None:
        """Starts a new sum. With `has_terms`, `.grad` is about to hold its first term."""
        self._has_terms = has_terms
        self.is_average = self._is_exact = self._was_resumed = False

    def add(self, total: torch.Tensor, term: torch.Tensor) -> torch.Tensor:
        """Adds `term` to `total` and returns that, or a copy of it that has no gaps."""
        if not self._has_terms:
            self._has_terms = True
            return total.add_(term)
        self.resume(total)
        if total.is_neg() or is_lazy_zeros(total) or not is_compact(total):
            total = torch.empty_like(total).copy_(total)
            self._is_exact = False
        exact = self._start(total)
        if term.stride() != total.stride() or term.is_neg() or is_lazy_zeros(term):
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
            so_far = exact if exact is not None and self._is_exact else total
            exact = self._exact = torch.empty_like(total, dtype=torch.float32).copy_(so_far)
        elif not self._is_exact:
            exact.copy_(total)
        self._is_exact = True
        return exact

    def resume(self, total: torch.Tensor, *, keeps_average: bool = True) -> None:
        """If `total` is an average, turns it back into this rank's term of the next one.

        Tied gradients are summed and not averaged, so only one of their ranks `keeps_average`.
        """
        if not self.is_average:
            return
        if self._was_resumed:
            assert self._exact is not None and self._average is not None
            is_untouched = (total == self._average) & (total != 0)  # or zero_grad() may have run
            rest = total if keeps_average else torch.zeros_like(total)
            total.copy_(torch.where(is_untouched, self._exact.to(total.dtype), rest))
        elif not keeps_average:
            total.zero_()
        self._start(total)
        self.is_average, self._was_resumed = False, True

    def averaged(self, average: torch.Tensor) -> None:
        self._has_terms = self.is_average = True
        self._is_exact = self._was_resumed
        self._average = average.detach().clone() if self._was_resumed else None
