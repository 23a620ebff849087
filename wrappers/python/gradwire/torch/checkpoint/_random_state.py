"""The global generators of one process: torch's, Python's and NumPy's."""

from __future__ import annotations

import random
import sys
from collections.abc import Mapping
from typing import Any

import torch


def current(gpu: int | None) -> dict[str, Any]:
    state: dict[str, Any] = {"torch": torch.get_rng_state(), "python": random.getstate()}
    if gpu is not None:
        state["cuda"] = torch.cuda.get_rng_state(gpu)
    if numpy := sys.modules.get("numpy.random"):
        legacy = numpy.get_state(legacy=False)
        inner = {k: v.tolist() if hasattr(v, "tolist") else v for k, v in legacy["state"].items()}
        state["numpy"] = {**legacy, "state": inner}
    return state


def restore(state: Mapping[str, Any], gpu: int | None) -> None:
    torch.set_rng_state(state["torch"])
    random.setstate(state["python"])
    if gpu is not None and "cuda" in state:
        torch.cuda.set_rng_state(state["cuda"], gpu)
    if "numpy" in state and (numpy := sys.modules.get("numpy")):
        numpy.random.set_state(state["numpy"])
