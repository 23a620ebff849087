"""Lets several ranks use NCCL on one card."""

import os
import sys

import gradwire

NOT_RUN = 77


def allow_nccl() -> None:
    """NCCL refuses two ranks on one card, unless it is new enough or takes them for two hosts."""
    os.environ.update(NCCL_MULTI_RANK_GPU_ENABLE="1", NCCL_HOSTID=f"rank-{os.environ['RANK']}")


def exit_unless_nccl_starts() -> None:
    """NCCL does not promise to work this way. Once it has, though, any fault is a failure."""
    world, tensor = gradwire.default_context().world, gradwire.Tensor.zeros((1,), cuda_device=0)
    try:
        world.all_reduce(tensor)
    except gradwire.Error as error:
        print(f"not run: NCCL did not start with the ranks on one card: {error}", flush=True)
        sys.exit(NOT_RUN)
