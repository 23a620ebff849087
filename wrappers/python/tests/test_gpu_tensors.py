"""The plain package on device memory."""

import ctypes
import os
import sys

import numpy as np
import pytest

import gradwire as gw
from gpus import gpu_environment
from ranks import run_ranks, run_script


def up(array):
    tensor = gw.Tensor.zeros(array.shape, array.dtype, cuda_device=0)
    tensor.copy_from(array)
    return tensor


def down(tensor):
    array = np.empty(tensor.shape, tensor.dtype)
    gw.Tensor(array).copy_from(tensor)
    return array.tolist()


class Foreign:
    """Another framework's array, which notes the stream that it is asked to order."""

    def __init__(self, tensor):
        self.__dlpack_device__, self._tensor = tensor.__dlpack_device__, tensor

    def __dlpack__(self, stream=None):
        self.stream = stream
        return self._tensor.__dlpack__()


class Asking:
    """Exports a tensor with a consumer's options."""

    def __init__(self, tensor, **options):
        self.__dlpack__ = lambda **_: tensor.__dlpack__(**options)


def use_a_gpu():
    world = gw.default_context().world
    tensor = up(np.float32([1, 2]) * (world.rank + 1))
    assert (tensor.cuda_device, tensor.view("int32").cuda_device) == (0, 0)
    assert repr(tensor) == "<gradwire.Tensor float32[2] on GPU 0>"
    with pytest.raises(gw.UnsupportedError, match="copy_from"):
        tensor.numpy()
    with pytest.raises(gw.ArgumentError, match="shared"):
        gw.Tensor.zeros([1], shared=gw.default_context(), cuda_device=0)

    world.all_reduce(foreign := Foreign(tensor))
    assert (foreign.stream, down(tensor)) == (1, [3, 6])
    beside, on_host = (gw.Tensor(Asking(tensor, copy=True, dl_device=to)) for to in (None, (1, 0)))
    tensor.copy_from(np.float32([0, 0]))
    assert (beside.cuda_device, down(beside), on_host.numpy().tolist()) == (0, [3, 6], [3, 6])
    with pytest.raises(BufferError, match="can only be copied"):
        tensor.__dlpack__(dl_device=(1, 0), copy=False)

    table = gw.Tensor.from_rows(up(np.int64([4, world.rank])), up(np.float32([[1], [2]])), 5)
    world.all_reduce(table)
    assert list(map(down, table.rows())) == [[0, 1, 4], [[2], [2], [2]]]

    for offload in (False, True):
        parameters = gw.Parameters({"w": (weights := up(np.float32([1, 1])))})
        reducer = gw.Reducer(parameters)
        optimizer = gw.Optimizer(parameters, loss_scale=4, offload=offload)
        optimizer.add_group("sgd", learning_rate=1, momentum=0.5)
        reducer.submit([up(np.float32([4, 8 * world.rank]))])
        reducer.finish()
        optimizer.step()
        assert (down(weights), down(optimizer.loss_scale())) == ([0, 0], 4)
        assert optimizer.state("w", "momentum_buffer").cuda_device == (None if offload else 0)


def test_two_ranks_reduce_and_train_on_one_gpu():
    run_ranks(2, use_a_gpu, env=gpu_environment())


def leave_with_a_sum_in_flight():
    world = gw.default_context().world
    tensor = gw.Tensor.zeros([1 << 22], cuda_device=world.rank)
    tensor.copy_from(np.ones(1 << 22, np.float32))
    for _ in range(8):
        (request := world.all_reduce(tensor, wait=False)).wait_stream()
    if world.rank == 0:
        ctypes.CDLL(None).exit(0)  # so that nothing is released
    request.wait()
    assert set(down(tensor)) == {256}


def test_a_rank_does_not_exit_before_its_gpu_has_done_its_part(tmp_path):
    script = tmp_path / "leave.py"
    script.write_text(f"import {__name__}\n{__name__}.leave_with_a_sum_in_flight()\n")
    folders = os.pathsep.join([os.path.dirname(__file__), *sys.path])
    run_script(2, script, env=gpu_environment(real=False) | {"PYTHONPATH": folders})


def ask_for_a_gpu():
    with pytest.raises(gw.UnavailableError, match="driver .* is not installed"):
        gw.Tensor.zeros([1], cuda_device=0)
    return gw.Tensor.zeros([2]).numpy().tolist()


def test_without_a_driver_only_the_gpu_is_refused():
    env = gpu_environment(real=False) | {"TEST_DEVICE_CARDS": "-1"}
    assert run_ranks(1, ask_for_a_gpu, env=env) == [[0, 0]]
