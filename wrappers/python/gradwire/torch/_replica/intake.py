"""Moves torch's dense gradients into their buckets."""

import torch

from .. import _extension

#: Smaller gradients matter little to the heap, and larger ones never come from it.
_ANCHOR_BYTES = range(128 << 10, 32 << 20)
#: Once a step has this many, its gradients leave the cache before they are summed.
_CACHED_BYTES = 16 << 20


class Intake:
    """It holds on to one gradient from step to step, as an anchor.

    glibc seldom reuses a freed gradient for the next, so its heap grows by the model's size in a
    backward pass. Once all is free it shrinks the heap, and the next pass takes a fault for every
    page, which can cost more than the optimizer's step. But a heap shrinks only from its top.
    """

    def __init__(self) -> None:
        self._anchor: torch.UntypedStorage | None = None
        self._highest: torch.UntypedStorage | None = None
        self._bytes = 0
        self._streams = False

    def move(self, gradient: torch.Tensor, view: torch.Tensor) -> torch.Tensor:
        """Copies a gradient that is about to be dropped, and returns `view`."""
        extension = _extension.loaded if self._streams else None
        if not (extension and extension.copy_past_cache(view, gradient)):
            view.copy_(gradient.detach())
        size = view.nbytes
        self._bytes += size
        if size in _ANCHOR_BYTES and gradient.is_cpu and type(gradient) is torch.Tensor:
            storage = gradient.untyped_storage()
            is_higher = self._highest is None or storage.data_ptr() > self._highest.data_ptr()
            if is_higher and storage.nbytes() in _ANCHOR_BYTES:
                self._highest = storage
        return view

    def end_step(self) -> None:
        self._anchor, self._highest = self._highest, None
        # Streaming uses one thread, and torch's copy all that it has.
        self._streams = self._bytes >= _CACHED_BYTES and torch.get_num_threads() == 1
        self._bytes = 0
