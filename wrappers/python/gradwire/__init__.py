"""Gradwire: the work between backward() and the next forward() in distributed training."""

from . import abi
from .accumulator import Accumulator
from .channel import Channel, Message
from .checkpoint import Checkpoint, CheckpointReader, SavedTensor, latest_checkpoint
from .context import Context, ContextInfo, Counters, default_context, set_default_context
from .errors import (
    AbortedError,
    ArgumentError,
    CorruptError,
    DeadlineError,
    DivergedError,
    Error,
    MismatchError,
    OperatingSystemError,
    OutOfMemoryError,
    PeerError,
    StateError,
    UnavailableError,
    UnsupportedError,
)
from .group import Group
from .handle import Handle
from .info import Backend, LibraryInfo, Setting, library_info
from .launch import RankError, spawn
from .lookup import Lookup
from .optimizer import Hyperparameters, Optimizer, StepReport
from .parameters import Batch, Parameters, address_array
from .reducer import Reducer
from .request import Request
from .schedule import Instruction, Schedule
from .sharding import Sharding
from .tensor import Array, Tensor, as_tensor

__version__ = f"{abi.GW_VERSION_MAJOR}.{abi.GW_VERSION_MINOR}.{abi.GW_VERSION_PATCH}"

__all__ = [
    "AbortedError",
    "Accumulator",
    "ArgumentError",
    "Array",
    "Backend",
    "Batch",
    "Channel",
    "Checkpoint",
    "CheckpointReader",
    "Context",
    "ContextInfo",
    "CorruptError",
    "Counters",
    "DeadlineError",
    "DivergedError",
    "Error",
    "Group",
    "Handle",
    "Hyperparameters",
    "Instruction",
    "LibraryInfo",
    "Lookup",
    "Message",
    "MismatchError",
    "OperatingSystemError",
    "Optimizer",
    "OutOfMemoryError",
    "Parameters",
    "PeerError",
    "RankError",
    "Reducer",
    "Request",
    "SavedTensor",
    "Schedule",
    "Setting",
    "Sharding",
    "StateError",
    "StepReport",
    "Tensor",
    "UnavailableError",
    "UnsupportedError",
    "address_array",
    "as_tensor",
    "default_context",
    "latest_checkpoint",
    "library_info",
    "set_default_context",
    "spawn",
]
