# Generated from api/gradwire.h by wrappers/generator/generate.py. Do not edit.
"""The functions of the C library. Each releases the GIL, and raises if its status is an error."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from . import abi
from ._library import last_error as _last_error
from ._library import library as _library
from ._library import out_of_range as _out_of_range

if TYPE_CHECKING:
    _T = TypeVar("_T", bound=ctypes._CData)
    Address: TypeAlias = int | ctypes.c_void_p | None
    Pointer: TypeAlias = _T | ctypes.Array[_T] | ctypes._Pointer[_T]


def gw_status_name(status: int) -> bytes:
    """The name of a status, such as "GW_ERROR_TIMEOUT". The string is static. Thread safe."""
    if not -(2**31) <= status < 2**31:
        raise _out_of_range("status", status)
    result: bytes = _library.gw_status_name(status)
    return result


def gw_last_error() -> bytes:
    """The message of this thread's last failed call, valid until its next call. Thread safe."""
    result: bytes = _library.gw_last_error()
    return result


def gw_retain(handle: Address) -> int:
    """Adds a reference to a handle of any kind. Thread safe."""
    result: int = _library.gw_retain(handle)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_release(handle: Address) -> int:
    """Drops a reference to a handle of any kind. Never waits for another rank, but for the flush
    that an accumulator has in flight. Thread safe: a reducer or optimizer whose list is in
    use on another thread is destroyed when that call returns.
    """
    result: int = _library.gw_release(handle)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_version() -> int:
    """The library's version, as major * 10000 + minor * 100 + patch. Thread safe."""
    result: int = _library.gw_version()
    return result


def gw_library_describe(info: Pointer[abi.gw_library_info]) -> int:
    """Describes the library. Thread safe."""
    result: int = _library.gw_library_describe(info)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_backend_describe(index: int, info: Pointer[abi.gw_backend_info]) -> int:
    """Describes back end `index`, loading it to find out. Thread safe."""
    if not -(2**31) <= index < 2**31:
        raise _out_of_range("index", index)
    result: int = _library.gw_backend_describe(index, info)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_setting_describe(index: int, info: Pointer[abi.gw_setting_info]) -> int:
    """Describes setting `index`. A wrong value is GW_ERROR_ARGUMENT, with its name. Thread safe."""
    if not -(2**31) <= index < 2**31:
        raise _out_of_range("index", index)
    result: int = _library.gw_setting_describe(index, info)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_set_parallel_for(parallel_for: Any | None, user: Address) -> int:
    """Runs the kernels of the calling thread's later calls on threads that the program already
    has, such as OpenMP's, which would otherwise spin on the cores that the library's threads
    need. Results keep their bits. Null undoes it, and a child of fork() starts without it.
    Thread safe.
    """
    result: int = _library.gw_set_parallel_for(parallel_for, user)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_context_options_init(options: Pointer[abi.gw_context_options], size: int) -> int:
    """Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe."""
    if not 0 <= size < 2**64:
        raise _out_of_range("size", size)
    result: int = _library.gw_context_options_init(options, size)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_context_create(options: Pointer[abi.gw_context_options] | None, context: Pointer[ctypes.c_void_p]) -> int:
    """Joins the job that gradwire run, torchrun, mpirun or srun started, or the one that
    `options` describes. A lone process is a job of one rank. Collective.
    """
    result: int = _library.gw_context_create(options, context)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_context_describe(context: Address, info: Pointer[abi.gw_context_info]) -> int:
    """Describes a context. Thread safe."""
    result: int = _library.gw_context_describe(context, info)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_context_counters(context: Address, counters: Pointer[abi.gw_counters]) -> int:
    """Reads a context's counters. Thread safe."""
    result: int = _library.gw_context_counters(context, counters)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_context_world(context: Address, group: Pointer[ctypes.c_void_p]) -> int:
    """The group of all ranks. Thread safe."""
    result: int = _library.gw_context_world(context, group)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_context_close(context: Address) -> int:
    """Closes the group of all ranks, as gw_group_close() does. Optional. Collective."""
    result: int = _library.gw_context_close(context)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_context_abort(context: Address, reason: bytes | None) -> int:
    """Aborts every group of the context, as gw_group_abort() does. Thread safe."""
    result: int = _library.gw_context_abort(context, reason)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_group_rank(group: Address, rank: Pointer[ctypes.c_int32]) -> int:
    """This process's rank in the group. Thread safe."""
    result: int = _library.gw_group_rank(group, rank)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_group_size(group: Address, ranks: Pointer[ctypes.c_int32]) -> int:
    """How many ranks the group has. Thread safe."""
    result: int = _library.gw_group_size(group, ranks)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_group_job_rank(group: Address, rank: int, job_rank: Pointer[ctypes.c_int32]) -> int:
    """Which rank of the job the group's rank `rank` is. Thread safe."""
    if not -(2**31) <= rank < 2**31:
        raise _out_of_range("rank", rank)
    result: int = _library.gw_group_job_rank(group, rank, job_rank)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_group_split(group: Address, color: int, key: int, part: Pointer[ctypes.c_void_p]) -> int:
    """Makes a group of the ranks that pass the same `color`, ordered by `key` and then by rank.
    A rank that passes a negative color joins none and gets null. Collective.
    """
    if not -(2**31) <= color < 2**31:
        raise _out_of_range("color", color)
    if not -(2**31) <= key < 2**31:
        raise _out_of_range("key", key)
    result: int = _library.gw_group_split(group, color, key, part)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_group_grid(group: Address, depth: int, pipeline: Pointer[ctypes.c_void_p], replicas: Pointer[ctypes.c_void_p]) -> int:
    """Splits `group` into a grid: rank r has place r % `depth` in its pipeline, and its replicas
    are the ranks with that place. Collective.
    """
    if not -(2**31) <= depth < 2**31:
        raise _out_of_range("depth", depth)
    result: int = _library.gw_group_grid(group, depth, pipeline, replicas)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_group_shrink(group: Address, survivors: Pointer[ctypes.c_void_p]) -> int:
    """Makes a group of the ranks of `group` that are still there, in their old order. `group`
    may have failed; if not, its pending work fails, and it takes no more. Collective over the
    survivors, who all get the same ranks or an error. A rank that does not call within the
    timeout is left out. Survivors that do not outnumber the ranks which may only be out of
    reach get GW_ERROR_PEER; in a tie the side with the lowest rank goes on.
    """
    result: int = _library.gw_group_shrink(group, survivors)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_group_close(group: Address) -> int:
    """Waits until all ranks have finished their work in the group, then refuses more.
    Collective.
    """
    result: int = _library.gw_group_close(group)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_group_abort(group: Address, reason: bytes | None) -> int:
    """Fails the group's pending and later work, its reducers' included, on every rank, with
    GW_ERROR_ABORTED and `reason`. Thread safe.
    """
    result: int = _library.gw_group_abort(group, reason)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_tensor_create(dtype: int, dimensions: int, shape: Pointer[ctypes.c_int64], tensor: Pointer[ctypes.c_void_p]) -> int:
    """Allocates a dense row-major tensor of zeros. Thread safe."""
    if not -(2**31) <= dtype < 2**31:
        raise _out_of_range("dtype", dtype)
    if not -(2**31) <= dimensions < 2**31:
        raise _out_of_range("dimensions", dimensions)
    result: int = _library.gw_tensor_create(dtype, dimensions, shape, tensor)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_tensor_create_shared(context: Address, dtype: int, dimensions: int, shape: Pointer[ctypes.c_int64], tensor: Pointer[ctypes.c_void_p]) -> int:
    """Like gw_tensor_create(), in memory that the ranks of this host can map. When every rank
    passes such a tensor to a reduction, they sum it in place with no copy. Thread safe.
    """
    if not -(2**31) <= dtype < 2**31:
        raise _out_of_range("dtype", dtype)
    if not -(2**31) <= dimensions < 2**31:
        raise _out_of_range("dimensions", dimensions)
    result: int = _library.gw_tensor_create_shared(context, dtype, dimensions, shape, tensor)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_tensor_create_sparse(dtype: int, dimensions: int, shape: Pointer[ctypes.c_int64], tensor: Pointer[ctypes.c_void_p]) -> int:
    """Makes a sparse tensor for a table of this shape, with no rows yet. Thread safe."""
    if not -(2**31) <= dtype < 2**31:
        raise _out_of_range("dtype", dtype)
    if not -(2**31) <= dimensions < 2**31:
        raise _out_of_range("dimensions", dimensions)
    result: int = _library.gw_tensor_create_sparse(dtype, dimensions, shape, tensor)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_tensor_create_on(device: int, device_index: int, layout: int, dtype: int, dimensions: int, shape: Pointer[ctypes.c_int64], tensor: Pointer[ctypes.c_void_p]) -> int:
    """Like gw_tensor_create() or gw_tensor_create_sparse(), on any device. Thread safe."""
    if not -(2**31) <= device < 2**31:
        raise _out_of_range("device", device)
    if not -(2**31) <= device_index < 2**31:
        raise _out_of_range("device_index", device_index)
    if not -(2**31) <= layout < 2**31:
        raise _out_of_range("layout", layout)
    if not -(2**31) <= dtype < 2**31:
        raise _out_of_range("dtype", dtype)
    if not -(2**31) <= dimensions < 2**31:
        raise _out_of_range("dimensions", dimensions)
    result: int = _library.gw_tensor_create_on(device, device_index, layout, dtype, dimensions, shape, tensor)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_tensor_copy(source: Address, target: Address, stream: int) -> int:
    """Copies between dense tensors of one type, shape and strides, with no gaps, wherever each
    lies. Returns when the copy is done. Between two GPUs, `stream` is the target's.
    """
    if not -(2**63) <= stream < 2**63:
        raise _out_of_range("stream", stream)
    result: int = _library.gw_tensor_copy(source, target, stream)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_tensor_accumulate(context: Address, term: Address, sum: Address, master: Address, stream: int) -> int:
    """Adds `term` to the 16-bit `sum` without losing what rounding would: `master` keeps the sum
    in float32. Where it does not round to `sum`, that replaces it. All three are dense, with
    no gaps, and have one place, shape and strides. On a device the work is only queued.
    """
    if not -(2**63) <= stream < 2**63:
        raise _out_of_range("stream", stream)
    result: int = _library.gw_tensor_accumulate(context, term, sum, master, stream)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_wrap_options_init(options: Pointer[abi.gw_wrap_options], size: int) -> int:
    """Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe."""
    if not 0 <= size < 2**64:
        raise _out_of_range("size", size)
    result: int = _library.gw_wrap_options_init(options, size)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_tensor_wrap(data: Address, dtype: int, dimensions: int, shape: Pointer[ctypes.c_int64], strides: Pointer[ctypes.c_int64] | None, options: Pointer[abi.gw_wrap_options] | None, tensor: Pointer[ctypes.c_void_p]) -> int:
    """Makes a dense tensor over the caller's memory, with no copy. `strides` are in elements;
    null means row-major. `data` may be null only if there are no elements. Thread safe.
    """
    if not -(2**31) <= dtype < 2**31:
        raise _out_of_range("dtype", dtype)
    if not -(2**31) <= dimensions < 2**31:
        raise _out_of_range("dimensions", dimensions)
    result: int = _library.gw_tensor_wrap(data, dtype, dimensions, shape, strides, options, tensor)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_tensor_wrap_rows(tensor: Address, rows: int, indices: Pointer[ctypes.c_int64], values: Address) -> int:
    """Points a sparse tensor at the caller's rows, with no copy. Rows may repeat and come in any
    order. Gradwire never writes to these buffers; they must outlive their use.
    """
    if not -(2**63) <= rows < 2**63:
        raise _out_of_range("rows", rows)
    result: int = _library.gw_tensor_wrap_rows(tensor, rows, indices, values)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_tensor_set_rows(tensor: Address, indices: Address, values: Address) -> int:
    """Like gw_tensor_wrap_rows(), from contiguous tensors whose memory the sparse tensor keeps
    alive: `indices` is int64 [rows] and `values` is [rows, ...].
    """
    result: int = _library.gw_tensor_set_rows(tensor, indices, values)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_tensor_get_rows(tensor: Address, indices: Pointer[ctypes.c_void_p], values: Pointer[ctypes.c_void_p]) -> int:
    """Dense views of a sparse tensor's rows. They stay as they are when it gets new rows."""
    result: int = _library.gw_tensor_get_rows(tensor, indices, values)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_tensor_describe(tensor: Address, info: Pointer[abi.gw_tensor_info]) -> int:
    """Describes a tensor."""
    result: int = _library.gw_tensor_describe(tensor, info)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_tensor_from_dlpack(managed: Address, kind: int, tensor: Pointer[ctypes.c_void_p]) -> int:
    """Makes a tensor over a DLPack one, with no copy. On success it owns `managed`. Thread safe."""
    if not -(2**31) <= kind < 2**31:
        raise _out_of_range("kind", kind)
    result: int = _library.gw_tensor_from_dlpack(managed, kind, tensor)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_tensor_to_dlpack(tensor: Address, kind: int, managed: Pointer[ctypes.c_void_p]) -> int:
    """Exports a dense tensor with no copy. The memory lives until the export's deleter is
    called.
    """
    if not -(2**31) <= kind < 2**31:
        raise _out_of_range("kind", kind)
    result: int = _library.gw_tensor_to_dlpack(tensor, kind, managed)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_request_wait(request: Address, timeout: float) -> int:
    """Waits up to `timeout` seconds and returns the work's status, or GW_PENDING if it is not
    done. Zero polls. Until it is done the work's memory must be left alone: releasing a
    request does not cancel it. Thread safe.
    """
    result: int = _library.gw_request_wait(request, timeout)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_request_wait_stream(request: Address, stream: int) -> int:
    """Makes later work in `stream` wait for the request, and returns once the request's own work
    is in its device's streams. Work on host memory, and any with GW_STREAM_NONE, is waited
    for to its end. The request may then be released, and keeps its tensors for as long as the
    device needs them. A failure on the device frees the stream, fills the results with 0xff
    bytes, which are NaN, and is reported by the group's next call. Thread safe.
    """
    if not -(2**63) <= stream < 2**63:
        raise _out_of_range("stream", stream)
    result: int = _library.gw_request_wait_stream(request, stream)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_tensor_ready(tensor: Address, request: Pointer[ctypes.c_void_p]) -> int:
    """A request that completes once the tensor's device has run the optimizer steps that are
    queued so far, and all that its default stream holds. For host memory it is complete
    already.
    """
    result: int = _library.gw_tensor_ready(tensor, request)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_set_interrupt(interrupt: Any | None, user: Address) -> int:
    """Sets the calling thread's interrupt callback, or with null removes it. Thread safe."""
    result: int = _library.gw_set_interrupt(interrupt, user)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_set_call_name(name: bytes | None) -> int:
    """For a library that is built on Gradwire: names the call that its user has made on this
    thread, such as "optimizer.step()". Timeouts, mismatches and notices of a stall, on any
    rank, give that name to the work that the thread starts from now on. Ranks need not agree
    on it. It has up to 31 bytes and is copied. Null or "" removes it. Thread safe.
    """
    result: int = _library.gw_set_call_name(name)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_all_reduce(group: Address, tensor: Address, reduction: int, stream: int, request: Pointer[ctypes.c_void_p] | None) -> int:
    """Combines `tensor` across ranks, in place; all ranks end with the same bits. A sparse
    tensor takes GW_SUM or GW_MEAN and gets new storage, with each touched row once, in
    ascending order. Collective.
    """
    if not -(2**31) <= reduction < 2**31:
        raise _out_of_range("reduction", reduction)
    if not -(2**63) <= stream < 2**63:
        raise _out_of_range("stream", stream)
    result: int = _library.gw_all_reduce(group, tensor, reduction, stream, request)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_reduce_scatter(group: Address, input: Address, output: Address, reduction: int, ranks: int, counts: Pointer[ctypes.c_int64] | None, stream: int, request: Pointer[ctypes.c_void_p] | None) -> int:
    """Combines `input` across ranks and leaves part r of the result in rank r's `output`, which
    may be that part of `input`. Collective.
    """
    if not -(2**31) <= reduction < 2**31:
        raise _out_of_range("reduction", reduction)
    if not -(2**31) <= ranks < 2**31:
        raise _out_of_range("ranks", ranks)
    if not -(2**63) <= stream < 2**63:
        raise _out_of_range("stream", stream)
    result: int = _library.gw_reduce_scatter(group, input, output, reduction, ranks, counts, stream, request)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_all_gather(group: Address, input: Address, output: Address, ranks: int, counts: Pointer[ctypes.c_int64] | None, stream: int, request: Pointer[ctypes.c_void_p] | None) -> int:
    """Joins every rank's `input` in `output`, in rank order. `input` may be this rank's part of
    `output`. Collective.
    """
    if not -(2**31) <= ranks < 2**31:
        raise _out_of_range("ranks", ranks)
    if not -(2**63) <= stream < 2**63:
        raise _out_of_range("stream", stream)
    result: int = _library.gw_all_gather(group, input, output, ranks, counts, stream, request)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_all_to_all(group: Address, input: Address, output: Address, ranks: int, input_counts: Pointer[ctypes.c_int64] | None, output_counts: Pointer[ctypes.c_int64] | None, stream: int, request: Pointer[ctypes.c_void_p] | None) -> int:
    """Sends part r of `input` to rank r, and puts what rank r sent in part r of `output`.
    Collective.
    """
    if not -(2**31) <= ranks < 2**31:
        raise _out_of_range("ranks", ranks)
    if not -(2**63) <= stream < 2**63:
        raise _out_of_range("stream", stream)
    result: int = _library.gw_all_to_all(group, input, output, ranks, input_counts, output_counts, stream, request)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_broadcast(group: Address, tensor: Address, root: int, stream: int, request: Pointer[ctypes.c_void_p] | None) -> int:
    """Copies rank `root`'s `tensor` to every other rank's. Collective."""
    if not -(2**31) <= root < 2**31:
        raise _out_of_range("root", root)
    if not -(2**63) <= stream < 2**63:
        raise _out_of_range("stream", stream)
    result: int = _library.gw_broadcast(group, tensor, root, stream, request)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_barrier(group: Address, request: Pointer[ctypes.c_void_p] | None) -> int:
    """Completes once every rank has started it. Collective."""
    result: int = _library.gw_barrier(group, request)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_named_barrier(group: Address, name: bytes, flags: Address, request: Pointer[ctypes.c_void_p] | None) -> int:
    """A barrier at the start of a collective call of the caller's own, such as a framework's
    save. Ranks that give another `name`, of up to 31 bytes, get GW_ERROR_MISMATCH, which
    quotes both. `flags` is a small int64 tensor on the host, which gets the largest of all
    ranks' values. Collective.
    """
    result: int = _library.gw_named_barrier(group, name, flags, request)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_parameters_create(group: Address, parameters: Pointer[ctypes.c_void_p]) -> int:
    """Makes an empty list for a model that every rank of `group` holds a copy of."""
    result: int = _library.gw_parameters_create(group, parameters)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_parameters_add(parameters: Address, name: bytes, weights: Address, gradient_layout: int, index: Pointer[ctypes.c_int32] | None) -> int:
    """Adds a parameter under a unique name. `weights` is a dense floating-point tensor with no
    gaps or overlaps; its dimensions may be stored in any order. `gradient_layout` is that of
    its gradients.
    """
    if not -(2**31) <= gradient_layout < 2**31:
        raise _out_of_range("gradient_layout", gradient_layout)
    result: int = _library.gw_parameters_add(parameters, name, weights, gradient_layout, index)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_parameters_add_local(parameters: Address, name: bytes, weights: Address, gradient_layout: int, index: Pointer[ctypes.c_int32] | None) -> int:
    """Like gw_parameters_add(), for a parameter that is each rank's own, such as an expert: the
    ranks' names and shapes may differ. It is never broadcast, reduced or sharded, and every
    rank's counts in a gradient norm.
    """
    if not -(2**31) <= gradient_layout < 2**31:
        raise _out_of_range("gradient_layout", gradient_layout)
    result: int = _library.gw_parameters_add_local(parameters, name, weights, gradient_layout, index)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_parameters_set_wire_dtype(parameters: Address, dtype: int) -> int:
    """With GW_BFLOAT16, dense float32 gradients cross between hosts in that type. They are still
    summed in float32, and all ranks get the same bits. Call it before the first commit, on
    all ranks alike.
    """
    if not -(2**31) <= dtype < 2**31:
        raise _out_of_range("dtype", dtype)
    result: int = _library.gw_parameters_set_wire_dtype(parameters, dtype)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_parameters_commit(parameters: Address) -> int:
    """Checks that all ranks added the same names, shapes, types and layouts, and makes those
    parameters usable. More may be added and committed later. Collective.
    """
    result: int = _library.gw_parameters_commit(parameters)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_parameters_count(parameters: Address, count: Pointer[ctypes.c_int32]) -> int:
    """How many parameters have been added."""
    result: int = _library.gw_parameters_count(parameters, count)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_parameters_find(parameters: Address, name: bytes, index: Pointer[ctypes.c_int32]) -> int:
    """The index of the parameter with this name."""
    result: int = _library.gw_parameters_find(parameters, name, index)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_parameters_broadcast(parameters: Address, root: int, stream: int, request: Pointer[ctypes.c_void_p] | None) -> int:
    """Copies rank `root`'s weights to every other rank. Collective."""
    if not -(2**31) <= root < 2**31:
        raise _out_of_range("root", root)
    if not -(2**63) <= stream < 2**63:
        raise _out_of_range("stream", stream)
    result: int = _library.gw_parameters_broadcast(parameters, root, stream, request)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_parameters_set_gradients(parameters: Address, count: int, indices: Pointer[ctypes.c_int32] | None, gradients: Pointer[ctypes.c_void_p]) -> int:
    """Sets the gradients that optimizers read, until they are set again; a null entry means
    none. A dense gradient has its weights' type, shape and strides. They count as
    GW_REPLICATED, on the caller's word. It is refused for parameters that a reducer averages.
    """
    if not -(2**31) <= count < 2**31:
        raise _out_of_range("count", count)
    result: int = _library.gw_parameters_set_gradients(parameters, count, indices, gradients)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_parameters_bind(parameters: Address, count: int, indices: Pointer[ctypes.c_int32] | None, weights: Pointer[ctypes.c_void_p] | None, gradients: Pointer[ctypes.c_void_p] | None) -> int:
    """Sets weights, dense gradients or both by address, for frameworks that move them between
    steps. Each address is of memory laid out as the parameter's weights, which the caller
    keeps alive. A null array leaves that side as it is; a null entry in `gradients` means
    none.
    """
    if not -(2**31) <= count < 2**31:
        raise _out_of_range("count", count)
    result: int = _library.gw_parameters_bind(parameters, count, indices, weights, gradients)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_parameters_place_gradients(parameters: Address, count: int, indices: Pointer[ctypes.c_int32] | None, gradients: Pointer[ctypes.c_void_p] | None, addresses: Pointer[ctypes.c_void_p] | None, placement: int) -> int:
    """Sets gradients together with their placement, for a framework that keeps track of it,
    whether or not a reducer averages them. Each is its entry of `gradients`, else a dense one
    at its entry of `addresses`, else none. A step on a GPU need not wait to hear of other
    ranks' replicated ones.
    """
    if not -(2**31) <= count < 2**31:
        raise _out_of_range("count", count)
    if not -(2**31) <= placement < 2**31:
        raise _out_of_range("placement", placement)
    result: int = _library.gw_parameters_place_gradients(parameters, count, indices, gradients, addresses, placement)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_parameters_checksums(parameters: Address, count: int, indices: Pointer[ctypes.c_int32] | None, sample: int, stream: int, weights: Pointer[ctypes.c_uint64], gradients: Pointer[ctypes.c_uint64] | None) -> int:
    """Checksums of weights and of gradients, for ranks to compare. They are 0 for a local
    parameter, for fully sharded weights, and for a gradient that is absent or sharded. If
    `sample` is 0, everything is read, and a device is waited for. Otherwise it is about 1
    part in 512 of a large model's host memory, and none of a device's: any 512 samples in a
    row cover all of it, or 16 MiB of a larger sparse table. With null `gradients`, none is
    read.
    """
    if not -(2**31) <= count < 2**31:
        raise _out_of_range("count", count)
    if not 0 <= sample < 2**64:
        raise _out_of_range("sample", sample)
    if not -(2**63) <= stream < 2**63:
        raise _out_of_range("stream", stream)
    result: int = _library.gw_parameters_checksums(parameters, count, indices, sample, stream, weights, gradients)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_parameters_gradient(parameters: Address, index: int, gradient: Pointer[ctypes.c_void_p]) -> int:
    """A parameter's gradient as optimizers will see it, or null if it has none."""
    if not -(2**31) <= index < 2**31:
        raise _out_of_range("index", index)
    result: int = _library.gw_parameters_gradient(parameters, index, gradient)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_parameters_tie(parameters: Address, index: int, holders: Address) -> int:
    """Says that each rank of `holders`, one in each of several pipeline stages, has a copy of
    this parameter. Only the copy of its rank 0 counts in a gradient norm.
    """
    if not -(2**31) <= index < 2**31:
        raise _out_of_range("index", index)
    result: int = _library.gw_parameters_tie(parameters, index, holders)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_parameters_sum_tied(parameters: Address, stream: int) -> int:
    """Replaces the gradient of each tied parameter with its sum over the holders. Call it once a
    step, after any reducer has finished. Collective over each group of holders.
    """
    if not -(2**63) <= stream < 2**63:
        raise _out_of_range("stream", stream)
    result: int = _library.gw_parameters_sum_tied(parameters, stream)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_reducer_options_init(options: Pointer[abi.gw_reducer_options], size: int) -> int:
    """Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe."""
    if not 0 <= size < 2**64:
        raise _out_of_range("size", size)
    result: int = _library.gw_reducer_options_init(options, size)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_reducer_create(parameters: Address, options: Pointer[abi.gw_reducer_options] | None, reducer: Pointer[ctypes.c_void_p]) -> int:
    """Makes the reducer of the parameters committed so far, but for local ones. Buckets start
    from the last parameter, the order in which a backward pass reaches them. Collective.
    """
    result: int = _library.gw_reducer_create(parameters, options, reducer)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_reducer_create_for(parameters: Address, options: Pointer[abi.gw_reducer_options] | None, count: int, indices: Pointer[ctypes.c_int32] | None, reducer: Pointer[ctypes.c_void_p]) -> int:
    """Like gw_reducer_create(), for some parameters, in the order of the forward pass. The
    others, such as frozen ones, take no room in its buckets. Collective.
    """
    if not -(2**31) <= count < 2**31:
        raise _out_of_range("count", count)
    result: int = _library.gw_reducer_create_for(parameters, options, count, indices, reducer)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_reducer_buffer(reducer: Address, index: int, buffer: Pointer[ctypes.c_void_p]) -> int:
    """A dense parameter's place in its bucket. A gradient computed here is never copied."""
    if not -(2**31) <= index < 2**31:
        raise _out_of_range("index", index)
    result: int = _library.gw_reducer_buffer(reducer, index, buffer)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_reducer_accumulate(reducer: Address, count: int, indices: Pointer[ctypes.c_int32] | None, gradients: Pointer[ctypes.c_void_p] | None, stream: int) -> int:
    """Adds gradients to the window's sums and sends nothing. Their memory may be reused at once;
    on a device, by later work in `stream`.
    """
    if not -(2**31) <= count < 2**31:
        raise _out_of_range("count", count)
    if not -(2**63) <= stream < 2**63:
        raise _out_of_range("stream", stream)
    result: int = _library.gw_reducer_accumulate(reducer, count, indices, gradients, stream)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_reducer_submit(reducer: Address, count: int, indices: Pointer[ctypes.c_int32] | None, gradients: Pointer[ctypes.c_void_p] | None, stream: int) -> int:
    """Adds the window's last gradients of these parameters, in any order, and starts each bucket
    that is now complete. Leave them alone until the window has finished: then each holds the
    average.
    """
    if not -(2**31) <= count < 2**31:
        raise _out_of_range("count", count)
    if not -(2**63) <= stream < 2**63:
        raise _out_of_range("stream", stream)
    result: int = _library.gw_reducer_submit(reducer, count, indices, gradients, stream)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_reducer_expect(reducer: Address, count: int, indices: Pointer[ctypes.c_int32] | None, is_last: int, stream: int) -> int:
    """Says that these parameters' buffers are expected to hold the window's final sums, and with
    `is_last` that no others are. It only saves time: through NCCL, buckets for a sharded
    optimizer then start, and leave their buffers as they are. The gradients must still be
    given before the window ends. Name one again whenever its buffer changes: it is then
    reduced anew. If one rank passes `is_last`, all should do so before they wait for a whole
    device or for each other.
    """
    if not -(2**31) <= count < 2**31:
        raise _out_of_range("count", count)
    if not -(2**31) <= is_last < 2**31:
        raise _out_of_range("is_last", is_last)
    if not -(2**63) <= stream < 2**63:
        raise _out_of_range("stream", stream)
    result: int = _library.gw_reducer_expect(reducer, count, indices, is_last, stream)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_reducer_finish(reducer: Address, stream: int, request: Pointer[ctypes.c_void_p] | None) -> int:
    """Ends the window. When this completes, the list's gradients are the averages. Collective."""
    if not -(2**63) <= stream < 2**63:
        raise _out_of_range("stream", stream)
    result: int = _library.gw_reducer_finish(reducer, stream, request)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_reducer_join(reducer: Address, stream: int, request: Pointer[ctypes.c_void_p] | None) -> int:
    """Takes the place of a whole window on a rank that has run out of data. While
    gw_reducer_active() then gives more than 0, step the optimizers and join again: weights
    and optimizer state stay the same on all ranks. Collective.
    """
    if not -(2**63) <= stream < 2**63:
        raise _out_of_range("stream", stream)
    result: int = _library.gw_reducer_join(reducer, stream, request)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_reducer_active(reducer: Address, ranks: Pointer[ctypes.c_int32]) -> int:
    """How many ranks had data in the last finished window."""
    result: int = _library.gw_reducer_active(reducer, ranks)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_reducer_used(reducer: Address, count: int, used: Pointer[ctypes.c_uint8]) -> int:
    """For each of the first `count` parameters, 1 if any rank gave it a gradient in that window."""
    if not -(2**31) <= count < 2**31:
        raise _out_of_range("count", count)
    result: int = _library.gw_reducer_used(reducer, count, used)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_reducer_clear(reducer: Address) -> int:
    """Forgets what has been accumulated. Refused once a bucket of the window has started."""
    result: int = _library.gw_reducer_clear(reducer)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_sharding_options_init(options: Pointer[abi.gw_sharding_options], size: int) -> int:
    """Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe."""
    if not 0 <= size < 2**64:
        raise _out_of_range("size", size)
    result: int = _library.gw_sharding_options_init(options, size)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_sharding_create(group: Address, options: Pointer[abi.gw_sharding_options] | None, sharding: Pointer[ctypes.c_void_p]) -> int:
    """Makes a sharding with no units yet. Collective."""
    result: int = _library.gw_sharding_create(group, options, sharding)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_sharding_describe(sharding: Address, info: Pointer[abi.gw_sharding_info]) -> int:
    """Describes a sharding."""
    result: int = _library.gw_sharding_describe(sharding, info)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_sharding_add_unit(sharding: Address, name: bytes, unit: Pointer[ctypes.c_int32] | None) -> int:
    """Starts a unit. Errors call it `name`. Units are numbered from 0."""
    result: int = _library.gw_sharding_add_unit(sharding, name, unit)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_sharding_add_tensor(sharding: Address, dtype: int, dimensions: int, shape: Pointer[ctypes.c_int64], strides: Pointer[ctypes.c_int64] | None, tensor: Pointer[ctypes.c_int32] | None) -> int:
    """Adds a tensor to the newest unit. It has no gaps, and null `strides` are row-major. Unless
    it is in a single copy, its type is floating-point. Tensors are numbered from 0, over all
    units.
    """
    if not -(2**31) <= dtype < 2**31:
        raise _out_of_range("dtype", dtype)
    if not -(2**31) <= dimensions < 2**31:
        raise _out_of_range("dimensions", dimensions)
    result: int = _library.gw_sharding_add_tensor(sharding, dtype, dimensions, shape, strides, tensor)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_sharding_commit(sharding: Address) -> int:
    """Checks that all ranks added the same, and allocates it as zeros. No more can be.
    Collective.
    """
    result: int = _library.gw_sharding_commit(sharding)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_sharding_gather(sharding: Address, unit: int, stream: int) -> int:
    """Makes a unit's weights whole, for work that `stream` gets next, and prefetches the unit
    that followed it last time. A unit that is gathered already stays so. Collective.
    """
    if not -(2**31) <= unit < 2**31:
        raise _out_of_range("unit", unit)
    if not -(2**63) <= stream < 2**63:
        raise _out_of_range("stream", stream)
    result: int = _library.gw_sharding_gather(sharding, unit, stream)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_sharding_weights(sharding: Address, tensor: int, weights: Pointer[ctypes.c_void_p]) -> int:
    """One tensor of a gathered unit. In each gather a unit's tensors lie at the same distances
    from its first, and any one keeps the memory of all. One that outlives the drop keeps its
    values, but does not follow steps, unless it is in a single copy.

    A write reaches no other rank before gw_sharding_commit_writes(). A step refuses a single
    copy that has such writes. Elsewhere they are not noticed, so never write without
    committing.
    """
    if not -(2**31) <= tensor < 2**31:
        raise _out_of_range("tensor", tensor)
    result: int = _library.gw_sharding_weights(sharding, tensor, weights)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_sharding_drop(sharding: Address, unit: int, stream: int) -> int:
    """Lets other units have a unit's memory, once `stream` has done what it holds now. Steps and
    loads need all units dropped.
    """
    if not -(2**31) <= unit < 2**31:
        raise _out_of_range("unit", unit)
    if not -(2**63) <= stream < 2**63:
        raise _out_of_range("stream", stream)
    result: int = _library.gw_sharding_drop(sharding, unit, stream)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_sharding_commit_writes(sharding: Address, count: int, tensors: Pointer[ctypes.c_int32] | None, root: int, stream: int) -> int:
    """Gives all ranks what rank `root` has written to some tensors, whose units are gathered,
    and drops what the others have. Null `tensors` means the first `count`. Collective. With a
    `root` of -1 all writes are dropped, and the next gather has the old values. All ranks
    must call it then too, but none is waited for.
    """
    if not -(2**31) <= count < 2**31:
        raise _out_of_range("count", count)
    if not -(2**31) <= root < 2**31:
        raise _out_of_range("root", root)
    if not -(2**63) <= stream < 2**63:
        raise _out_of_range("stream", stream)
    result: int = _library.gw_sharding_commit_writes(sharding, count, tensors, root, stream)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_parameters_add_sharded(parameters: Address, name: bytes, sharding: Address, tensor: int, gradient_layout: int, index: Pointer[ctypes.c_int32] | None) -> int:
    """Like gw_parameters_add(), for a tensor of a committed sharding. Only a sharded optimizer
    on the same ranks can step it. A table's gradients are always sparse, and go to an
    accumulator. Another tensor's can be sparse, or go to a reducer, only if all ranks map a
    single copy. Checkpoints save and load it without gathering it.
    """
    if not -(2**31) <= tensor < 2**31:
        raise _out_of_range("tensor", tensor)
    if not -(2**31) <= gradient_layout < 2**31:
        raise _out_of_range("gradient_layout", gradient_layout)
    result: int = _library.gw_parameters_add_sharded(parameters, name, sharding, tensor, gradient_layout, index)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_accumulator_create(parameters: Address, count: int, indices: Pointer[ctypes.c_int32] | None, accumulator: Pointer[ctypes.c_void_p]) -> int:
    """Makes an accumulator, which takes the place of the reducer for some dense parameters or
    some tables. They are all of one sharding, or else all of none and in one place. The ranks
    hold a single average of each gradient, which adds up in float32 for 16-bit types. Only a
    sharded optimizer can step with it. A list may have several. Collective.
    """
    if not -(2**31) <= count < 2**31:
        raise _out_of_range("count", count)
    result: int = _library.gw_accumulator_create(parameters, count, indices, accumulator)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_accumulator_add(accumulator: Address, index: int, gradient: Address) -> int:
    """Adds one backward pass's gradient of a parameter. Ranks may give different ones, in any
    order. It may be held for a while: do not change it before gw_accumulator_finish().

    On the CPUs of one host, terms are summed by pass and then by rank. With over 8 MiB held,
    the call waits for its turn, but goes on if other ranks stand still for 2 s.
    """
    if not -(2**31) <= index < 2**31:
        raise _out_of_range("index", index)
    result: int = _library.gw_accumulator_add(accumulator, index, gradient)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_accumulator_flush(accumulator: Address, stream: int) -> int:
    """Starts sending the gradients that are held to their owners, behind what `stream` holds
    now, and lets go of those that the last call sent. Call it after each unit's backward
    pass. Collective, except on the CPUs of one host; a rank that is in one of the next two
    calls takes part too.
    """
    if not -(2**63) <= stream < 2**63:
        raise _out_of_range("stream", stream)
    result: int = _library.gw_accumulator_flush(accumulator, stream)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_accumulator_end_pass(accumulator: Address, stream: int) -> int:
    """Ends a backward pass, and sends all that is held. On the CPUs of one host it waits for no
    rank. Elsewhere it waits until each is here, or in the next call.
    """
    if not -(2**63) <= stream < 2**63:
        raise _out_of_range("stream", stream)
    result: int = _library.gw_accumulator_end_pass(accumulator, stream)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_accumulator_finish(accumulator: Address, stream: int) -> int:
    """Completes the sums, for work that `stream` gets next. The list's gradients are then the
    averages, and a parameter that no rank gave one has none. Ranks may have made different
    numbers of passes. More may follow, and add to the sums. Collective.
    """
    if not -(2**63) <= stream < 2**63:
        raise _out_of_range("stream", stream)
    result: int = _library.gw_accumulator_finish(accumulator, stream)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_accumulator_shard(accumulator: Address, index: int, shard: Pointer[ctypes.c_void_p]) -> int:
    """After gw_accumulator_finish(), this rank's shard of an average, with one dimension; or
    null if there is no gradient. The caller may change it, as clipping does. On the CPUs of
    one host a 16-bit type's is float32, and all ranks must step or pass a barrier before any
    starts a pass. A table's has this rank's rows that were touched, and is float32 for a
    16-bit type anywhere.
    """
    if not -(2**31) <= index < 2**31:
        raise _out_of_range("index", index)
    result: int = _library.gw_accumulator_shard(accumulator, index, shard)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_accumulator_clear(accumulator: Address, count: int, indices: Pointer[ctypes.c_int32] | None) -> int:
    """Forgets these parameters' gradients. Nothing else does, not even a step. It waits for no
    rank, but all must call it equally often: one rank's terms cannot be taken out of a sum.
    """
    if not -(2**31) <= count < 2**31:
        raise _out_of_range("count", count)
    result: int = _library.gw_accumulator_clear(accumulator, count, indices)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_sharding_add_table(sharding: Address, name: bytes, dtype: int, rows: int, width: int, unit: Pointer[ctypes.c_int32] | None, table: Pointer[ctypes.c_int32] | None) -> int:
    """Adds a table of floating-point rows, as a unit of its own with one tensor. The sharding
    must hold one copy over all its ranks, and not be offloaded. Gathering the unit makes the
    whole table.
    """
    if not -(2**31) <= dtype < 2**31:
        raise _out_of_range("dtype", dtype)
    if not -(2**63) <= rows < 2**63:
        raise _out_of_range("rows", rows)
    if not -(2**63) <= width < 2**63:
        raise _out_of_range("width", width)
    result: int = _library.gw_sharding_add_table(sharding, name, dtype, rows, width, unit, table)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_sharding_write_rows(sharding: Address, table: int, first: int, values: Address, root: int, stream: int) -> int:
    """Sets a table's rows from `first` on to rank `root`'s `values`, so that it can be filled a
    slice at a time. They are contiguous, on the host. Other ranks' `first` and `values` are
    ignored. Collective.
    """
    if not -(2**31) <= table < 2**31:
        raise _out_of_range("table", table)
    if not -(2**63) <= first < 2**63:
        raise _out_of_range("first", first)
    if not -(2**31) <= root < 2**31:
        raise _out_of_range("root", root)
    if not -(2**63) <= stream < 2**63:
        raise _out_of_range("stream", stream)
    result: int = _library.gw_sharding_write_rows(sharding, table, first, values, root, stream)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_sharding_own_rows(sharding: Address, table: int, ids: Pointer[ctypes.c_void_p]) -> int:
    """The ids of the rows that this rank owns, in the order of its optimizer state: int64,
    ascending.
    """
    if not -(2**31) <= table < 2**31:
        raise _out_of_range("table", table)
    result: int = _library.gw_sharding_own_rows(sharding, table, ids)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_lookup_options_init(options: Pointer[abi.gw_lookup_options], size: int) -> int:
    """Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe."""
    if not 0 <= size < 2**64:
        raise _out_of_range("size", size)
    result: int = _library.gw_lookup_options_init(options, size)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_lookup_create(sharding: Address, table: int, ids: Address, offsets: Address, sample_weights: Address, output: Address, options: Pointer[abi.gw_lookup_options] | None, lookup: Pointer[ctypes.c_void_p]) -> int:
    """Describes a look-up, and reads nothing yet. All tensors are contiguous. `output` is where
    the table is, and has its type and a row for each bag. The others are there or on the
    host.

    `ids` and `offsets` are int32 or int64. Each offset starts a bag; with null, the last
    dimension of `ids` is one. Under GW_POOL_SUM, `sample_weights` may give each id a factor,
    of the table's type.
    """
    if not -(2**31) <= table < 2**31:
        raise _out_of_range("table", table)
    result: int = _library.gw_lookup_create(sharding, table, ids, offsets, sample_weights, output, options, lookup)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_sharding_look_up(sharding: Address, count: int, lookups: Pointer[ctypes.c_void_p], stream: int) -> int:
    """Runs look-ups, each once and all in one exchange. Ranks may pass different ones, or none.
    It lets go of their tensors, and waits for a device to read the ids. Collective, but in a
    single copy only with a `max_norm`, which all ranks must then have; without one it is
    thread safe there.

    An id or offset out of range is GW_ERROR_ARGUMENT, changes nothing, and leaves the group
    usable. A collective call reports it on every rank. Otherwise, with `is_training`, every
    rank gets it from the next gw_accumulator_finish() of tables, which this rank must
    therefore call too.
    """
    if not -(2**31) <= count < 2**31:
        raise _out_of_range("count", count)
    if not -(2**63) <= stream < 2**63:
        raise _out_of_range("stream", stream)
    result: int = _library.gw_sharding_look_up(sharding, count, lookups, stream)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_accumulator_add_lookup(accumulator: Address, index: int, lookup: Address, output_gradient: Address) -> int:
    """Like gw_accumulator_add(), for a look-up in parameter `index`, given the gradient of its
    output. Do not change that before gw_accumulator_finish().
    """
    if not -(2**31) <= index < 2**31:
        raise _out_of_range("index", index)
    result: int = _library.gw_accumulator_add_lookup(accumulator, index, lookup, output_gradient)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_lookup_gradients(lookup: Address, output_gradient: Address, table_gradient: Address, sample_weight_gradient: Address, stream: int) -> int:
    """This rank's gradients from a look-up, given that of its output and before the table
    changes. Either may be null. `table_gradient` is a sparse tensor of the table's type and
    shape, and gets a row for each id: an accumulator has no need of it. The other is laid out
    as the sample weights.
    """
    if not -(2**63) <= stream < 2**63:
        raise _out_of_range("stream", stream)
    result: int = _library.gw_lookup_gradients(lookup, output_gradient, table_gradient, sample_weight_gradient, stream)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_rule_options_init(options: Pointer[abi.gw_rule_options], size: int, rule: int) -> int:
    """Fills `options` with a rule's defaults. `size` is the size of the caller's struct. Thread
    safe.
    """
    if not 0 <= size < 2**64:
        raise _out_of_range("size", size)
    if not -(2**31) <= rule < 2**31:
        raise _out_of_range("rule", rule)
    result: int = _library.gw_rule_options_init(options, size, rule)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_optimizer_options_init(options: Pointer[abi.gw_optimizer_options], size: int) -> int:
    """Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe."""
    if not 0 <= size < 2**64:
        raise _out_of_range("size", size)
    result: int = _library.gw_optimizer_options_init(options, size)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_optimizer_create(parameters: Address, options: Pointer[abi.gw_optimizer_options] | None, optimizer: Pointer[ctypes.c_void_p]) -> int:
    """Makes an optimizer with no parameter groups yet. Several may share a list."""
    result: int = _library.gw_optimizer_create(parameters, options, optimizer)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_optimizer_add_group(optimizer: Address, rule: Pointer[abi.gw_rule_options], count: int, indices: Pointer[ctypes.c_int32] | None, group: Pointer[ctypes.c_int32] | None) -> int:
    """Adds a group of committed parameters that are in no other group of this optimizer. Groups
    are numbered from 0. Collective if the optimizer is sharded.
    """
    if not -(2**31) <= count < 2**31:
        raise _out_of_range("count", count)
    result: int = _library.gw_optimizer_add_group(optimizer, rule, count, indices, group)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_optimizer_get_rule(optimizer: Address, group: int, rule: Pointer[abi.gw_rule_options]) -> int:
    """Reads a group's rule. The caller sets `rule->size`."""
    if not -(2**31) <= group < 2**31:
        raise _out_of_range("group", group)
    result: int = _library.gw_optimizer_get_rule(optimizer, group, rule)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_optimizer_set_rule(optimizer: Address, group: int, rule: Pointer[abi.gw_rule_options]) -> int:
    """Changes a group's hyperparameters, as a learning-rate schedule does."""
    if not -(2**31) <= group < 2**31:
        raise _out_of_range("group", group)
    result: int = _library.gw_optimizer_set_rule(optimizer, group, rule)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_optimizer_step(optimizer: Address, stream: int, request: Pointer[ctypes.c_void_p] | None) -> int:
    """Unscales, checks, clips and updates every parameter of the optimizer that has a gradient.
    The gradients are not changed. 16-bit weights have fp32 masters. All ranks apply the step
    or all skip it, and ranks whose options or hyperparameters differ get GW_ERROR_MISMATCH.
    An empty list is refused, unless there are other stages. Collective. The call may do all
    the work, and wait for other ranks, even with a request. A step that runs on a device
    completes as soon as it is queued on `stream`, or with GW_STREAM_NONE once it has ended.
    """
    if not -(2**63) <= stream < 2**63:
        raise _out_of_range("stream", stream)
    result: int = _library.gw_optimizer_step(optimizer, stream, request)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_optimizer_report(optimizer: Address, report: Pointer[abi.gw_step_report]) -> int:
    """Describes the last step, waiting for a device to finish it; before the first, the loss
    scale.
    """
    result: int = _library.gw_optimizer_report(optimizer, report)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_optimizer_loss_scale(optimizer: Address, loss_scale: Pointer[ctypes.c_void_p]) -> int:
    """A read-only float32 scalar beside the weights, which each step sets to the next loss's
    scale. On a device, multiplying by it in the step's stream spares the wait for the report.
    """
    result: int = _library.gw_optimizer_loss_scale(optimizer, loss_scale)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_optimizer_set_loss_scale(optimizer: Address, loss_scale: float, steps_since_growth: int, skips_in_a_row: int) -> int:
    """Sets the loss scale and its counters, when restoring them."""
    if not -(2**31) <= steps_since_growth < 2**31:
        raise _out_of_range("steps_since_growth", steps_since_growth)
    if not -(2**31) <= skips_in_a_row < 2**31:
        raise _out_of_range("skips_in_a_row", skips_in_a_row)
    result: int = _library.gw_optimizer_set_loss_scale(optimizer, loss_scale, steps_since_growth, skips_in_a_row)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_optimizer_state(optimizer: Address, index: int, name: bytes, state: Pointer[ctypes.c_void_p]) -> int:
    """A writable view of a parameter's state, by torch's name for it: "exp_avg", "exp_avg_sq",
    "max_exp_avg_sq", "momentum_buffer" or "sum"; or "master". If the optimizer is sharded, it
    is this rank's slice, with one dimension. 8-bit state is all in one array of words,
    "packed".
    """
    if not -(2**31) <= index < 2**31:
        raise _out_of_range("index", index)
    result: int = _library.gw_optimizer_state(optimizer, index, name, state)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_optimizer_get_state(optimizer: Address, index: int, name: bytes, values: Pointer[ctypes.c_void_p]) -> int:
    """A copy on the host of what gw_optimizer_state() views, or would view if it had 32 bits."""
    if not -(2**31) <= index < 2**31:
        raise _out_of_range("index", index)
    result: int = _library.gw_optimizer_get_state(optimizer, index, name, values)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_optimizer_set_state(optimizer: Address, index: int, name: bytes, values: Address) -> int:
    """Sets that state from values on the host, which have the copy's type, shape and strides."""
    if not -(2**31) <= index < 2**31:
        raise _out_of_range("index", index)
    result: int = _library.gw_optimizer_set_state(optimizer, index, name, values)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_optimizer_state_bits(optimizer: Address, index: int, bits: Pointer[ctypes.c_int32]) -> int:
    """How many bits a parameter's state has for each number: 8, 32 or 64."""
    if not -(2**31) <= index < 2**31:
        raise _out_of_range("index", index)
    result: int = _library.gw_optimizer_state_bits(optimizer, index, bits)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_optimizer_slice(optimizer: Address, index: int, begin: Pointer[ctypes.c_int64], end: Pointer[ctypes.c_int64]) -> int:
    """Which of a parameter's elements, counted in storage order, this rank keeps state for. A
    table's are counted owner by owner: see gw_sharding_own_rows().
    """
    if not -(2**31) <= index < 2**31:
        raise _out_of_range("index", index)
    result: int = _library.gw_optimizer_slice(optimizer, index, begin, end)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_optimizer_get_steps(optimizer: Address, index: int, steps: Pointer[ctypes.c_int64]) -> int:
    """How many steps have updated a parameter."""
    if not -(2**31) <= index < 2**31:
        raise _out_of_range("index", index)
    result: int = _library.gw_optimizer_get_steps(optimizer, index, steps)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_optimizer_set_steps(optimizer: Address, index: int, steps: int) -> int:
    """Sets a parameter's step count, when restoring its state."""
    if not -(2**31) <= index < 2**31:
        raise _out_of_range("index", index)
    if not -(2**63) <= steps < 2**63:
        raise _out_of_range("steps", steps)
    result: int = _library.gw_optimizer_set_steps(optimizer, index, steps)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_checkpoint_create(group: Address, checkpoint: Pointer[ctypes.c_void_p]) -> int:
    """Makes an empty description. `group` is every rank that holds a part of the model."""
    result: int = _library.gw_checkpoint_create(group, checkpoint)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_checkpoint_add_parameters(checkpoint: Address, prefix: bytes, parameters: Address) -> int:
    """Adds the weights of a list. `prefix` may be empty."""
    result: int = _library.gw_checkpoint_add_parameters(checkpoint, prefix, parameters)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_checkpoint_add_optimizer(checkpoint: Address, prefix: bytes, optimizer: Address) -> int:
    """Adds an optimizer's masters, moments, step counts, hyperparameters and loss scale."""
    result: int = _library.gw_checkpoint_add_optimizer(checkpoint, prefix, optimizer)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_checkpoint_add_optimizer_as(checkpoint: Address, prefix: bytes, optimizer: Address, count: int, names: Pointer[ctypes.c_char_p]) -> int:
    """The same, but parameter `i` of the optimizer's list is saved and loaded under `names[i]`.
    A null entry leaves it out, as if it were in no group. Each member of a group needs an
    entry.
    """
    if not -(2**31) <= count < 2**31:
        raise _out_of_range("count", count)
    result: int = _library.gw_checkpoint_add_optimizer_as(checkpoint, prefix, optimizer, count, names)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_checkpoint_add_tensor(checkpoint: Address, key: bytes, tensor: Address) -> int:
    """Adds any dense tensor with no gaps or overlaps, such as a batch norm's running mean."""
    result: int = _library.gw_checkpoint_add_tensor(checkpoint, key, tensor)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_checkpoint_set_value(checkpoint: Address, key: bytes, value: bytes) -> int:
    """Sets a UTF-8 value of the caller's own, such as the position in the data."""
    result: int = _library.gw_checkpoint_set_value(checkpoint, key, value)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_checkpoint_get_value(checkpoint: Address, key: bytes, value: Pointer[ctypes.c_char_p]) -> int:
    """A value that was set or loaded, or null if there is none. Valid until the next set or
    load.
    """
    result: int = _library.gw_checkpoint_get_value(checkpoint, key, value)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_checkpoint_save(checkpoint: Address, folder: bytes) -> int:
    """Saves to a folder that all ranks can reach. If it holds a checkpoint, that stays whole
    until the new one is complete and synced. Collective.
    """
    result: int = _library.gw_checkpoint_save(checkpoint, folder)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_checkpoint_save_in_background(checkpoint: Address, folder: bytes, request: Pointer[ctypes.c_void_p]) -> int:
    """The same, but it returns once this rank's part has been copied, and a thread writes the
    copy. The context's next save or load waits for that. If it failed, and no wait for
    `request` has said so, then that call fails in its place; at exit, the process does.
    Collective.
    """
    result: int = _library.gw_checkpoint_save_in_background(checkpoint, folder, request)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_checkpoint_save_numbered(checkpoint: Address, parent: bytes, number: int, keep: int, request: Pointer[ctypes.c_void_p] | None) -> int:
    """Saves to the folder "step-" and `number` in `parent`, which is made if need be. Once that
    is whole, checkpoints with lower numbers are removed until `keep` are left, unless that is
    0. With a `request`, it does so in the background. Collective.
    """
    if not -(2**63) <= number < 2**63:
        raise _out_of_range("number", number)
    if not -(2**31) <= keep < 2**31:
        raise _out_of_range("keep", keep)
    result: int = _library.gw_checkpoint_save_numbered(checkpoint, parent, number, keep, request)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_checkpoint_find_latest(group: Address, parent: bytes, number: Pointer[ctypes.c_int64]) -> int:
    """The highest number of a whole checkpoint in `parent`, or -1 if there is none. Collective."""
    result: int = _library.gw_checkpoint_find_latest(group, parent, number)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_checkpoint_allow_new_rows(checkpoint: Address) -> int:
    """Lets later loads fill only the first rows of a tensor whose first dimension has grown. The
    others keep their weights, and get the initial state.
    """
    result: int = _library.gw_checkpoint_allow_new_rows(checkpoint)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_checkpoint_load(checkpoint: Address, folder: bytes) -> int:
    """Loads what was added, whatever the ranks and sharding that saved it, and all values.
    Floating types are converted. A damaged or mismatched checkpoint is refused before
    anything changes. Collective.
    """
    result: int = _library.gw_checkpoint_load(checkpoint, folder)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_checkpoint_reader_create(group: Address, folder: bytes, reader: Pointer[ctypes.c_void_p]) -> int:
    """Opens the checkpoint in a folder, to look at it and read from it. As for a load, `folder`
    may also be a plain safetensors file, an index of several, or the folder that has one of
    those. Collective.
    """
    result: int = _library.gw_checkpoint_reader_create(group, folder, reader)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_checkpoint_reader_count(reader: Address, count: Pointer[ctypes.c_int32]) -> int:
    """How many tensors were saved."""
    result: int = _library.gw_checkpoint_reader_count(reader, count)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_checkpoint_reader_describe(reader: Address, info: Pointer[abi.gw_checkpoint_reader_info]) -> int:
    """Describes a saved checkpoint."""
    result: int = _library.gw_checkpoint_reader_describe(reader, info)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_checkpoint_reader_value_key(reader: Address, index: int, key: Pointer[ctypes.c_char_p]) -> int:
    """The key of a saved value. `index` is below their count. Valid until the reader is
    released.
    """
    if not -(2**31) <= index < 2**31:
        raise _out_of_range("index", index)
    result: int = _library.gw_checkpoint_reader_value_key(reader, index, key)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_checkpoint_reader_verify(reader: Address) -> int:
    """Reads all of the checkpoint on this rank alone, and fails if any of it is damaged."""
    result: int = _library.gw_checkpoint_reader_verify(reader)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_export_options_init(options: Pointer[abi.gw_export_options], size: int) -> int:
    """Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe."""
    if not 0 <= size < 2**64:
        raise _out_of_range("size", size)
    result: int = _library.gw_export_options_init(options, size)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_checkpoint_reader_export(reader: Address, folder: bytes, options: Pointer[abi.gw_export_options] | None) -> int:
    """Writes the whole weights, without optimizer state, to `folder` as plain safetensors files
    with Hugging Face's names. It runs on this rank alone, in memory that does not grow with
    the tensors.
    """
    result: int = _library.gw_checkpoint_reader_export(reader, folder, options)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_checkpoint_reader_get(reader: Address, index: int, tensor: Pointer[abi.gw_saved_tensor]) -> int:
    """Describes a saved tensor. `index` is from 0 to below the count."""
    if not -(2**31) <= index < 2**31:
        raise _out_of_range("index", index)
    result: int = _library.gw_checkpoint_reader_get(reader, index, tensor)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_checkpoint_reader_get_value(reader: Address, key: bytes, value: Pointer[ctypes.c_char_p]) -> int:
    """A saved value, or null if there is none. Valid until the reader is released."""
    result: int = _library.gw_checkpoint_reader_get_value(reader, key, value)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_checkpoint_read(checkpoint: Address, reader: Address) -> int:
    """gw_checkpoint_load() from a checkpoint that is open. A reader serves any number of calls,
    with any descriptions. Collective over the group of `checkpoint`.
    """
    result: int = _library.gw_checkpoint_read(checkpoint, reader)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_message_create(message: Pointer[ctypes.c_void_p]) -> int:
    """Makes an empty message. Thread safe."""
    result: int = _library.gw_message_create(message)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_message_add(message: Address, tensor: Address, flags: int) -> int:
    """Appends a tensor of any type, shape, strides and layout, or with null an explicit "none"."""
    if not -(2**31) <= flags < 2**31:
        raise _out_of_range("flags", flags)
    result: int = _library.gw_message_add(message, tensor, flags)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_message_count(message: Address, count: Pointer[ctypes.c_int32]) -> int:
    """How many entries a message has."""
    result: int = _library.gw_message_count(message, count)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_message_get(message: Address, index: int, tensor: Pointer[ctypes.c_void_p], flags: Pointer[ctypes.c_int32]) -> int:
    """An entry's tensor, or null for "none", and its flags. A received tensor is contiguous."""
    if not -(2**31) <= index < 2**31:
        raise _out_of_range("index", index)
    result: int = _library.gw_message_get(message, index, tensor, flags)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_message_clear(message: Address) -> int:
    """Removes all entries."""
    result: int = _library.gw_message_clear(message)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_message_reply(forward: Address, count: int, gradients: Pointer[ctypes.c_void_p], reply: Address) -> int:
    """Fills `reply` with the gradients of `forward`'s entries, one for each; null means none. A
    gradient has its entry's type and shape, and is refused for an entry that needs none.
    """
    if not -(2**31) <= count < 2**31:
        raise _out_of_range("count", count)
    result: int = _library.gw_message_reply(forward, count, gradients, reply)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_channel_options_init(options: Pointer[abi.gw_channel_options], size: int) -> int:
    """Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe."""
    if not 0 <= size < 2**64:
        raise _out_of_range("size", size)
    result: int = _library.gw_channel_options_init(options, size)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_channel_create(group: Address, peer: int, name: bytes, options: Pointer[abi.gw_channel_options] | None, channel: Pointer[ctypes.c_void_p]) -> int:
    """Opens this end of the channel `name` to rank `peer` of `group`, without waiting for the
    other. With a `partition`, it is collective over that group, as is receiving. Aborting
    `group` aborts it.
    """
    if not -(2**31) <= peer < 2**31:
        raise _out_of_range("peer", peer)
    result: int = _library.gw_channel_create(group, peer, name, options, channel)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_channel_send(channel: Address, message: Address, stream: int, request: Pointer[ctypes.c_void_p] | None) -> int:
    """Sends the entries that `message` has now. Leave their memory alone until the send has
    completed; a large one completes only as the peer receives it. Of a GW_TRANSIENT entry,
    what the peer does not take at once is copied. One thread may send while another receives.
    """
    if not -(2**63) <= stream < 2**63:
        raise _out_of_range("stream", stream)
    result: int = _library.gw_channel_send(channel, message, stream, request)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_channel_receive(channel: Address, message: Address, forward: Address, stream: int, request: Pointer[ctypes.c_void_p] | None) -> int:
    """Replaces the entries of `message` with the next that the peer sent. If `forward` is given,
    they must be a reply to it, as gw_message_reply() makes. They arrive in memory of the
    library's, ready for any stream, so the receive does not wait for `stream`.
    """
    if not -(2**63) <= stream < 2**63:
        raise _out_of_range("stream", stream)
    result: int = _library.gw_channel_receive(channel, message, forward, stream, request)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_schedule_create(kind: int, rank: int, ranks: int, stages: int, microbatches: int, schedule: Pointer[ctypes.c_void_p]) -> int:
    """Makes the instructions of one rank. Only an interleaved or forward schedule takes more
    stages than ranks. Thread safe.
    """
    if not -(2**31) <= kind < 2**31:
        raise _out_of_range("kind", kind)
    if not -(2**31) <= rank < 2**31:
        raise _out_of_range("rank", rank)
    if not -(2**31) <= ranks < 2**31:
        raise _out_of_range("ranks", ranks)
    if not -(2**31) <= stages < 2**31:
        raise _out_of_range("stages", stages)
    if not -(2**31) <= microbatches < 2**31:
        raise _out_of_range("microbatches", microbatches)
    result: int = _library.gw_schedule_create(kind, rank, ranks, stages, microbatches, schedule)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_schedule_count(schedule: Address, count: Pointer[ctypes.c_int32]) -> int:
    """How many instructions a schedule has. Thread safe."""
    result: int = _library.gw_schedule_count(schedule, count)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result


def gw_schedule_get(schedule: Address, index: int, instruction: Pointer[abi.gw_instruction]) -> int:
    """Reads one of them. Thread safe."""
    if not -(2**31) <= index < 2**31:
        raise _out_of_range("index", index)
    result: int = _library.gw_schedule_get(schedule, index, instruction)
    if result > abi.GW_PENDING:
        raise _last_error(result)
    return result
