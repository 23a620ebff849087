"""Runs a DeepSpeed script on Gradwire: `import gradwire.deepspeed as deepspeed`."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as comm
from torch import nn

from .._frameworks.config import Config, Source
from ..context import default_context
from ..errors import ArgumentError, UnsupportedError
from . import ops, pipe, utils, zero
from ._engine import DeepSpeedEngine, local_device
from .pipe import PipelineEngine, PipelineModule

__all__ = [
    "DeepSpeedEngine", "PipelineEngine", "PipelineModule", "add_config_arguments", "comm",
    "init_distributed", "initialize", "ops", "pipe", "utils", "zero",
]  # fmt: skip


def init_distributed(dist_backend: str | None = None, *_: object, **__: object) -> None:
    """Joins the launcher's job, which torch.distributed then has too. Its backend is Gradwire."""
    local_device()
    default_context()


def add_config_arguments(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    group = parser.add_argument_group("DeepSpeed")
    group.add_argument("--deepspeed", action="store_true", help="accepted, for scripts that ask")
    group.add_argument("--deepspeed_config", help="the configuration's file")
    return parser


def initialize(
    args: Any = None,
    model: nn.Module | None = None,
    optimizer: torch.optim.Optimizer | Callable[..., torch.optim.Optimizer] | None = None,
    model_parameters: Any = None,
    training_data: Any = None,
    lr_scheduler: Any = None,
    distributed_port: int | None = None,
    mpu: Any = None,
    dist_init_required: bool | None = None,
    collate_fn: Callable[..., Any] | None = None,
    config: Source | None = None,
    mesh_param: Any = None,
    config_params: Source | None = None,
) -> tuple[DeepSpeedEngine, Any, Any, Any]:
    """Returns the engine, the optimizer, the data loader and the scheduler. Collective.

    The program's optimizer and scheduler win over the configuration's.
    """
    if mpu is not None or mesh_param is not None:
        raise UnsupportedError("Gradwire's initialize() takes no mpu or mesh_param")
    if not isinstance(model, nn.Module):
        raise ArgumentError(f"initialize() needs a model, not {type(model).__name__}")
    given = (config, config_params, getattr(args, "deepspeed_config", None))
    sources = [each for each in given if each is not None]
    if len(sources) != 1:
        raise ArgumentError(
            "initialize() needs one of config, config_params and args.deepspeed_config, but got "
            f"{len(sources)}"
        )
    kind = PipelineEngine if isinstance(model, PipelineModule) else DeepSpeedEngine
    engine = kind(model, Config(sources[0]), optimizer, model_parameters, lr_scheduler)
    engine.collate_fn = collate_fn
    if training_data is not None:
        engine.training_dataloader = engine.deepspeed_io(training_data)
    return engine, engine.optimizer, engine.training_dataloader, engine.lr_scheduler
