"""Gradwire: the work between backward() and the next forward() in distributed training."""
