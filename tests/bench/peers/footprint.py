"""The memory that the ranks of a job take together, in MiB."""

import os
import threading
from pathlib import Path

import torch.distributed as dist


class Footprint:
    """Counts from when it is made, which is collective. Rank 0 watches."""

    def __init__(self) -> None:
        self._processes = [0] * dist.get_world_size()
        dist.all_gather_object(self._processes, os.getpid())
        self._idle = self._peak = self._now()
        dist.barrier()
        self._done, self._watcher = threading.Event(), threading.Thread(target=self._watch)

    def _now(self) -> float:
        """Proportional set sizes, in which a page that is shared counts once."""
        rollups = (Path(f"/proc/{each}/smaps_rollup").read_text() for each in self._processes)
        return sum(int(each.partition("\nPss:")[2].split()[0]) for each in rollups) / 1024

    def _watch(self) -> None:
        while not self._done.wait(0.002):
            self._peak = max(self._peak, self._now())

    def start(self) -> None:
        """Watching slows the steps down."""
        if dist.get_rank() == 0:
            self._watcher.start()

    def peak(self) -> float:
        self._done.set()
        if self._watcher.is_alive():
            self._watcher.join()
        return self._peak - self._idle
