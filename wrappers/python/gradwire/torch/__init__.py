"""Gradwire for PyTorch: drop-ins for DistributedDataParallel and torch.optim."""

from . import optim
from .backend import average_hook
from .checkpoint import load, save
from .parallel import DistributedDataParallel

__all__ = ["DistributedDataParallel", "average_hook", "load", "optim", "save"]
