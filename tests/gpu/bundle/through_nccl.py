"""Sends device memory through NCCL, with every rank on GPU 0."""

import os

import numpy as np
import shared_card

import gradwire

os.environ.update(GRADWIRE_DEVICE_TRANSPORT="nccl", GRADWIRE_TIMEOUT="60")
shared_card.allow_nccl()


def up(values: np.ndarray) -> gradwire.Tensor:
    tensor = gradwire.Tensor.zeros(values.shape, values.dtype, cuda_device=0)
    tensor.copy_from(values)
    return tensor


def expect(tensor: gradwire.Tensor, wanted: object) -> None:
    found = np.empty(tensor.shape, tensor.dtype)
    gradwire.Tensor(found).copy_from(tensor)
    np.testing.assert_array_equal(found, wanted)


world = gradwire.default_context().world
rank, ranks = world.rank, world.size
if ranks > 1:
    shared_card.exit_unless_nccl_starts()
pattern = np.arange(1 << 20) % 100
for dtype in ("float32", "float16", "int16"):
    world.all_reduce(tensor := up((pattern + rank).astype(dtype)))
    expect(tensor, pattern * ranks + sum(range(ranks)))
world.all_gather(up(np.full(1, rank)), tensor := up(np.zeros(ranks, int)))
expect(tensor, range(ranks))
world.broadcast(tensor := up(pattern + rank), ranks - 1)
expect(tensor, pattern + ranks - 1)
table = gradwire.Tensor.from_rows(up(np.array([9, rank, 9])), up(np.ones((3, 1))), 10)
world.all_reduce(table)
expect(table.rows()[0], [*range(ranks), 9])
expect(table.rows()[1], [[1]] * ranks + [[2 * ranks]])
version = next(each.detail for each in gradwire.library_info().backends if each.name == "nccl")
print(f"NCCL {version} works")
