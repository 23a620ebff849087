"""Gradwire for PyTorch: drop-ins for DistributedDataParallel and torch.optim."""

from . import optim
from .checkpoint import load, save
from .parallel import DistributedDataParallel

__all__ = ["DistributedDataParallel", "load", "optim", "save"]
