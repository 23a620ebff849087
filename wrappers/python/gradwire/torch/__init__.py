"""Gradwire for PyTorch: drop-ins for DistributedDataParallel and torch.optim."""

from . import optim
from .backend import average_hook
from .backend._world import shrink
from .channel import Channel, Incoming, Received, Sent
from .checkpoint import Checkpoints, full_state_dict, load, save
from .checkpoint._reading import Loaded
from .grid import Grid
from .parallel import DistributedDataParallel
from .parallel.fully_sharded import FullyShardedDataParallel
from .pipeline import Pipeline
from .pipeline._batches import Microbatches

__all__ = [
    "Channel",
    "Checkpoints",
    "DistributedDataParallel",
    "FullyShardedDataParallel",
    "Grid",
    "Incoming",
    "Loaded",
    "Microbatches",
    "Pipeline",
    "Received",
    "Sent",
    "average_hook",
    "full_state_dict",
    "load",
    "optim",
    "save",
    "shrink",
]
