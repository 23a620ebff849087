"""Arrays in and out, with no copies, and for how long they are kept."""

import copy
import ctypes
import gc
import threading
import weakref

import numpy as np
import pytest
import torch

import gradwire
from gradwire import Tensor

DTYPES = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
DTYPES += ["float16", "float32", "float64", "bool"]


class Legacy:
    """A producer or consumer from before DLPack had versions."""

    def __init__(self, array):
        self.array = array
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.fixture(scope="module")
def world():
    return gradwire.Context(rank=0, ranks=1).world


def by_address(array):
    return Tensor.from_address(array.ctypes.data, array.dtype, array.shape, owner=array)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_goes_in_and_out_in_place(dtype):
    array = np.arange(6).reshape(2, 3).astype(dtype)
    numpy_has_dlpack = dtype != "bool" or np.lib.NumpyVersion(np.__version__) >= "1.25.0"
    producers = [array, Legacy(array)] if numpy_has_dlpack else [array]
    for tensor in *map(Tensor, producers), by_address(array):
        assert (tensor.dtype, tensor.shape, tensor.strides) == (dtype, (2, 3), (3, 1))
        views = [tensor.numpy(), np.asarray(tensor)]
        if numpy_has_dlpack:
            views += [np.from_dlpack(tensor), np.from_dlpack(Legacy(tensor))]
        for view in views:
            assert view.ctypes.data == array.ctypes.data
            np.testing.assert_array_equal(view, array, strict=True)
    assert Tensor.zeros([1], np.dtype(dtype).type).dtype == dtype


@pytest.mark.parametrize("wrap", [Tensor, by_address, lambda array: Tensor(Legacy(array))])
@pytest.mark.parametrize("export", [Tensor.numpy, np.from_dlpack, torch.from_dlpack])
def test_memory_lives_exactly_as_long_as_its_last_view(wrap, export):
    array = np.arange(4.0)
    alive = weakref.ref(array)
    with wrap(array) as tensor:
        view = export(tensor)
    del array
    assert alive() is not None
    assert view.tolist() == [0, 1, 2, 3]
    del view
    assert alive() is None


def test_a_handle_in_a_cycle_is_released():
    array = np.ones(1)
    alive, tensor = weakref.ref(array), Tensor(array)
    tensor.cycle = tensor
    del array, tensor
    gc.collect()
    assert alive() is None


def test_refused_arrays_are_not_kept():
    array = np.ones(2, np.complex64)
    alive = weakref.ref(array)
    with pytest.raises(gradwire.UnsupportedError, match="not supported"):
        Tensor(array)
    with pytest.raises(gradwire.ArgumentError):
        Tensor.from_address(array.ctypes.data, "float32", [-1], owner=array)
    del array
    gc.collect()
    assert alive() is None


def test_an_export_that_its_consumer_refuses_is_freed():
    array = np.ones(2, np.uint16)
    alive = weakref.ref(array)
    with pytest.raises((RuntimeError, BufferError), match="dtype"):
        np.from_dlpack(Tensor(array).view("bfloat16"))
    del array
    gc.collect()
    np.from_dlpack(Tensor.zeros([1]))
    assert alive() is None


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_a_capsule_that_nobody_takes_is_freed_once_it_is_dropped(version):
    held = [np.ones(2)]
    alive = weakref.ref(held[0])
    thread = threading.Thread(
        target=lambda: held.append(Tensor(held.pop()).__dlpack__(max_version=version))
    )
    thread.start()
    thread.join()
    gc.collect()
    assert alive() is not None
    held.clear()
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("part", [np.s_[:], np.s_[::-1, ::2], np.s_[:0], np.s_[1, 2, ...]])
def test_an_export_is_a_writable_copy_if_that_is_asked_for(part):
    array = np.arange(12, dtype=np.float32).reshape(3, 4)[part]
    array.flags.writeable = False
    copied = torch.from_dlpack(Tensor(array).__dlpack__(copy=True))
    copied += 1
    np.testing.assert_array_equal(copied.numpy(), array + 1)


def test_a_copy_says_so_and_no_other_device_is_offered():
    tensor = Tensor(torch.tensor([1.5], dtype=torch.bfloat16))
    contents = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_uint64), ctypes.py_object, ctypes.c_char_p)
    for asked, flags in (None, 0), (False, 0), (True, 2):
        capsule = tensor.__dlpack__(max_version=(1, 0), dl_device=(1, 0), copy=asked)
        words = contents(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
        assert (words[3], words[4] != tensor.address) == (flags, bool(asked))
        assert torch.from_dlpack(capsule).tolist() == [1.5]
    with pytest.raises(BufferError, match="only to the host"):
        tensor.__dlpack__(dl_device=(2, 0), copy=True)
    with pytest.raises(BufferError, match="sparse"):
        Tensor.sparse([2, 2]).__dlpack__(copy=True)


def test_bfloat16_reaches_torch_and_its_bits_reach_numpy():
    source = torch.tensor([1.0, -2.5], dtype=torch.bfloat16)
    tensor = Tensor(source)
    assert torch.from_dlpack(tensor).data_ptr() == source.data_ptr()
    assert tensor.view("uint16").numpy().tolist() == [0x3F80, 0xC020]
    assert Tensor.zeros([2], torch.bfloat16).dtype == "bfloat16"
    with pytest.raises(gradwire.UnsupportedError, match="NumPy has no bfloat16"):
        tensor.numpy()
    with pytest.raises(gradwire.ArgumentError, match="width differs"):
        tensor.view("float32")


@pytest.mark.parametrize(
    ("array", "problem"),
    [
        (torch.ones(2, requires_grad=True), "require gradient"),
        (torch.ones(2, 2).to_sparse(), "layout"),
        (torch.tensor([1j]).conj().imag, "negation"),
        (np.ones(2, ">f4"), "byte order"),
        ([1.0, 2.0], "not list"),
    ],
)
def test_what_cannot_be_shared_is_refused_with_the_reason(array, problem):
    with pytest.raises(gradwire.ArgumentError, match=problem):
        Tensor(array)


def test_any_stride_of_a_dimension_of_one_is_contiguous(world):
    source = torch.arange(6.0)
    odd = Tensor.from_address(source.data_ptr(), "float32", (2, 1, 3), (3, 77, 1), owner=source)
    for array in odd, source.as_strided((2, 1, 3), (3, 77, 1)):
        output = np.zeros(6, np.float32)
        world.all_gather(array, output)
        assert output.tolist() == source.tolist()


@pytest.mark.parametrize(
    "array",
    [
        torch.ones(1).expand(4),
        np.arange(8.0)[::2],
        np.arange(4.0)[::-1],
        np.arange(6.0).reshape(2, 3).T,
    ],
)
def test_strided_arrays_are_viewed_rightly_and_refused_by_collectives(world, array):
    assert Tensor(array).numpy().tolist() == array.tolist()
    with pytest.raises(gradwire.Error, match="contiguous"):
        world.all_reduce(array)


def test_empty_and_scalar_arrays(world):
    empty = torch.empty(0, 3)
    assert empty.data_ptr() == 0
    assert world.all_reduce(empty).done()
    assert Tensor(empty).numpy().shape == torch.from_dlpack(Tensor(empty)).shape == (0, 3)
    assert Tensor(np.array(7.0)).numpy().tolist() == 7


def test_read_only_memory_stays_read_only(world):
    array = np.ones(3)
    array.flags.writeable = False
    tensor = Tensor(array)
    assert tensor.read_only
    assert not tensor.numpy().flags.writeable
    assert not tensor.view("int64").numpy().flags.writeable
    with pytest.raises(gradwire.ArgumentError, match="read-only"):
        world.all_reduce(array)
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__()


def test_a_sparse_tensor_shows_its_rows_and_has_no_dense_view():
    indices, values = np.array([4, 1, 4]), np.ones((3, 2), np.float16)
    tensor = Tensor.from_rows(indices, values, 9)
    assert repr(tensor) == "<gradwire.Tensor sparse float16[9, 2]>"
    assert [each.address for each in tensor.rows()] == [indices.ctypes.data, values.ctypes.data]
    with pytest.raises(gradwire.UnsupportedError, match="rows"):
        tensor.numpy()


def test_a_released_handle_is_refused_and_none_can_be_copied():
    tensor = Tensor.zeros([2])
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(tensor)
    tensor.release()
    tensor.release()
    with pytest.raises(gradwire.StateError, match="released"):
        tensor.numpy()


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (lambda world: world.broadcast(np.ones(1), 2**32), "root is 4294967296"),
        (lambda world: world.all_reduce(np.ones(1), "avg"), "one of sum, mean, min, max"),
        (lambda world: world.all_gather(np.ones(1), np.ones(1), counts=[]), "0 counts for 1"),
        (lambda world: world.abort("a\0b"), "zero byte"),
        (lambda world: world.barrier(wait=False).wait(float("nan")), "timeout is nan"),
        (lambda _: Tensor.zeros([2**64 + 1]), "shape must be integers"),
        (lambda _: Tensor.zeros([1.5]), "shape must be integers"),
        (lambda _: Tensor.zeros([1], complex), "dtype is 'complex'"),
        (lambda _: Tensor.from_address(0, "int8", [0, 1], [1], owner=None), "1 strides for 2"),
        (lambda _: gradwire.Context(rank=2**32, ranks=1), "rank is 4294967296"),
        (lambda _: gradwire.Context(timeout="soon"), "timeout is 'soon'"),
        (lambda _: gradwire.Parameters(group="world"), "must be a gradwire.Group"),
    ],
)
def test_bad_arguments_are_named_and_never_wrapped(world, call, problem):
    with pytest.raises(gradwire.ArgumentError, match=problem):
        call(world)
