"""Gradwire for PyTorch."""

from .parallel import DistributedDataParallel

__all__ = ["DistributedDataParallel"]
