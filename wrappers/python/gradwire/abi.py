# Generated from api/gradwire.h by wrappers/generator/generate.py. Do not edit.
"""The constants, structs and signatures of the C library."""

from __future__ import annotations

import ctypes
from typing import Any, Final, Literal

# The version of this header.
GW_VERSION_MAJOR: Final = 0
GW_VERSION_MINOR: Final = 2
GW_VERSION_PATCH: Final = 0

# Limits. Input past one is refused.
GW_MAX_DIMENSIONS: Final = 16  # dimensions of a tensor
GW_MAX_NAME: Final = 1023  # bytes in a name
GW_MAX_RANKS: Final = 4096  # ranks in a context
GW_MAX_MESSAGE_ENTRIES: Final = 16384  # entries in a message
GW_MAX_FORWARD_PASSES: Final = 1048576  # micro-batches times a rank's stages, in a schedule

# The result of a call, grouped by what the caller should do.
GW_OK: Final = 0  # success
GW_PENDING: Final = 1  # not finished yet: wait again
GW_ERROR_ARGUMENT: Final = 2  # an argument or setting is wrong: fix the call
GW_ERROR_STATE: Final = 3  # the call is out of order: fix the sequence
GW_ERROR_UNSUPPORTED: Final = 4  # valid, but not something Gradwire does
GW_ERROR_UNAVAILABLE: Final = 5  # a back end is missing: install it or ask for another
GW_ERROR_MEMORY: Final = 6  # out of memory
GW_ERROR_SYSTEM: Final = 7  # the operating system or a back end refused
GW_ERROR_MISMATCH: Final = 8  # ranks disagree: fix the program
GW_ERROR_TIMEOUT: Final = 9  # the deadline passed while waiting for a rank
GW_ERROR_PEER: Final = 10  # a rank that was still needed has died or left
GW_ERROR_ABORTED: Final = 11  # a rank aborted the group
GW_ERROR_DIVERGED: Final = 12  # too many steps in a row had gradients that were not finite
GW_ERROR_CORRUPT: Final = 13  # a checkpoint or a message is damaged, or of a newer format

# An element type.
GW_FLOAT64: Final = 1
GW_FLOAT32: Final = 2
GW_FLOAT16: Final = 3
GW_BFLOAT16: Final = 4
GW_INT8: Final = 5
GW_INT16: Final = 6
GW_INT32: Final = 7
GW_INT64: Final = 8
GW_UINT8: Final = 9
GW_UINT16: Final = 10
GW_UINT32: Final = 11
GW_UINT64: Final = 12
GW_BOOL: Final = 13  # one byte

# How a tensor stores its elements.
GW_DENSE: Final = 0  # every element
GW_SPARSE: Final = 1  # some rows of the first dimension: int64 indices and a block of values

# Where a tensor's memory is. The values are DLPack's.
GW_DEVICE_CPU: Final = 1
GW_DEVICE_CUDA: Final = 2

# The device stream that orders a call: a cudaStream_t as an integer. Host memory ignores it.
GW_STREAM_NONE: Final = -1  # no stream, which is not the default stream, 0

# What carries data between ranks.
GW_TRANSPORT_AUTO: Final = 0  # GRADWIRE_TRANSPORT, else shared memory on a host and UCX between
GW_TRANSPORT_SHM: Final = 1  # shared memory only: all ranks must be on one host
GW_TRANSPORT_UCX: Final = 2  # UCX everywhere

# Which of DLPack's two structs a pointer refers to.
GW_DLPACK_LEGACY: Final = 0  # DLManagedTensor
GW_DLPACK_VERSIONED: Final = 1  # DLManagedTensorVersioned, major version 1

# A timeout for gw_request_wait().
GW_UNTIL_DONE: Final = -1  # until the work ends, which the context's deadline bounds

# How values from different ranks combine.
GW_SUM: Final = 1  # integers wrap; for bool, "or"
GW_MEAN: Final = 2  # floating point only
GW_MIN: Final = 3  # NaN wins
GW_MAX: Final = 4  # NaN wins

# What a gradient holds, as ranks share it.
GW_REPLICATED: Final = 0  # the whole gradient, which is the same on every rank
GW_PARTIAL: Final = 1  # this rank's term alone, not yet averaged: a step refuses it

# What a sum over ranks is divided by.
GW_DIVIDE_BY_RANKS: Final = 0  # all ranks of the group
GW_DIVIDE_BY_ACTIVE: Final = 1  # the ranks that still have data
GW_DIVIDE_BY_ONE: Final = 2  # nothing: gradients are summed

# For a sharding's `ranks`.
GW_EACH_HOST: Final = -1  # as many ranks as each host has

# How the rows of a bag of ids combine. An empty bag gives zeros.
GW_POOL_NONE: Final = 0  # there are no bags: each id gives its row
GW_POOL_SUM: Final = 1
GW_POOL_MEAN: Final = 2
GW_POOL_MAX: Final = 3  # of each column; the first of equal values gets the gradient

# An update formula, as in torch.optim. Under each, a sparse gradient touches only its rows.
GW_ADAM: Final = 1  # weight decay is added to the gradient
GW_ADAMW: Final = 2  # weight decay is decoupled
GW_SPARSE_ADAM: Final = 3  # adds epsilon before the bias correction; no weight decay
GW_SGD: Final = 4  # with momentum, dampening and Nesterov's variant
GW_ADAGRAD: Final = 5  # one sum of squares for each element
GW_ROWWISE_ADAGRAD: Final = 6  # one for each row of a table: of its mean square
GW_LION: Final = 7  # as in its paper, with sign(0) = 0 and decoupled decay
GW_MUON: Final = 8  # momentum, orthogonalised matrix by matrix; decoupled decay
Rule = Literal[
    "adam",
    "adamw",
    "sparse_adam",
    "sgd",
    "adagrad",
    "rowwise_adagrad",
    "lion",
    "muon",
]

# Whether a step looks for gradients that are not finite, and is skipped if there are any.
GW_CHECK_AUTO: Final = 0  # with 16-bit gradients, loss scaling or clipping
GW_CHECK_ALWAYS: Final = 1  # in every step
GW_CHECK_NEVER: Final = 2  # refused with a dynamic loss scale

# Flags of a message's entry.
GW_NEEDS_GRADIENT: Final = 1  # floating point only
GW_PARTITIONED: Final = 2  # each rank of the `partition` has a copy, and sends one slice
GW_TRANSIENT: Final = 8  # a dense host tensor that may change once gw_channel_send() returns
GW_METADATA: Final = 16  # it describes the other entries; the library only carries this flag

# The order in which a pipeline's ranks work through the micro-batches.
GW_SCHEDULE_GPIPE: Final = 1  # all forward passes, then all backward passes
GW_SCHEDULE_1F1B: Final = 2  # one of each in turn, which bounds live activations
GW_SCHEDULE_INTERLEAVED: Final = 3  # 1F1B with several stages on each rank
GW_SCHEDULE_ZERO_BUBBLE: Final = 4  # 1F1B with weight gradients put off to fill idle time
GW_SCHEDULE_FORWARD: Final = 5  # no backward pass

# What an instruction asks for. Sends and receives are only started; computing waits for them.
GW_RECEIVE_ACTIVATIONS: Final = 1  # from the previous stage
GW_FORWARD: Final = 2  # the stage's forward pass
GW_SEND_ACTIVATIONS: Final = 3  # to the next stage
GW_RECEIVE_GRADIENTS: Final = 4  # from the next stage
GW_BACKWARD: Final = 5  # the gradients of the stage's inputs and weights
GW_BACKWARD_INPUTS: Final = 6  # those of its inputs only
GW_BACKWARD_WEIGHTS: Final = 7  # those of its weights only
GW_SEND_GRADIENTS: Final = 8  # to the previous stage

# Does one thread's part of a loop. A thread that comes late finds that others have done it.
gw_worker_fn = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int32)

# Calls `work(loop, i)` for each `i` below `workers`, side by side on threads of the caller's, and
# returns 0 once those calls have returned. The same `i` should get the same thread each time, which
# keeps memory near it. What is left out, the calling thread does afterwards. Any other result
# declines the loop, which the library's own threads then run. It must not call Gradwire.
gw_parallel_for_fn = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)

# An all-gather that the caller supplies. It copies every rank's `bytes` bytes at `mine` into `all`,
# in rank order, and returns 0, or anything else on failure. It is called a few times, on the
# calling thread, and only during gw_context_create().
gw_exchange_fn = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)

# Frees wrapped memory. It runs inside a Gradwire call on a thread of the caller's.
gw_deleter_fn = ctypes.CFUNCTYPE(None, ctypes.c_void_p)

# Called about every 50 ms on a thread that has been waiting for another rank or for a device.
# Returning 0 goes on waiting. Anything else aborts the group that the call waits in, so that the
# call ends with GW_ERROR_ABORTED. Only thread-safe functions may be called from it, and
# gw_request_wait() only with a timeout of 0. What it releases is destroyed after it has returned.
gw_interrupt_fn = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)


class gw_library_info(ctypes.Structure):
    """What this library is, and what it would use on this machine. The strings are static."""

    #: set by the caller to the size of this struct
    size: int
    #: such as "0.1.0"
    version: bytes
    #: the kernels in use: "scalar", "avx2", "avx512" or "neon"
    isa: bytes
    #: the threads that a lone rank would use
    threads: int
    #: how many back ends gw_backend_describe() knows
    backends: int
    #: how many variables gw_setting_describe() knows
    settings: int

    _fields_ = (
        ("size", ctypes.c_uint64),
        ("version", ctypes.c_char_p),
        ("isa", ctypes.c_char_p),
        ("threads", ctypes.c_int32),
        ("backends", ctypes.c_int32),
        ("settings", ctypes.c_int64),
    )


class gw_backend_info(ctypes.Structure):
    """Whether a back end works here."""

    #: set by the caller to the size of this struct
    size: int
    #: such as "ucx"; static
    name: bytes
    #: Its version, or why it is missing; valid until the thread's next call.
    detail: bytes
    #: 1 or 0
    available: int

    _fields_ = (
        ("size", ctypes.c_uint64),
        ("name", ctypes.c_char_p),
        ("detail", ctypes.c_char_p),
        ("available", ctypes.c_int64),
    )


class gw_setting_info(ctypes.Structure):
    """An environment variable that the library reads."""

    #: set by the caller to the size of this struct
    size: int
    #: such as "GRADWIRE_TIMEOUT"; static
    name: bytes
    #: The value in force for a lone rank, such as "600", "off" or "auto". A secret is "hidden".
    #: Valid until the thread's next call, or a change to the environment.
    value: bytes
    #: 1 if the variable is set and not empty; 0 if the value is the default
    is_set: int

    _fields_ = (
        ("size", ctypes.c_uint64),
        ("name", ctypes.c_char_p),
        ("value", ctypes.c_char_p),
        ("is_set", ctypes.c_int64),
    )


class gw_context_options(ctypes.Structure):
    """How to join a job."""

    #: set by gw_context_options_init()
    size: int
    #: this process's rank, or -1 to read the launcher's variables
    rank: int
    #: how many ranks the job has, or -1 likewise
    ranks: int
    #: default GW_TRANSPORT_AUTO
    transport: int
    #: 0: GRADWIRE_THREADS, else this rank's share of the cores
    threads: int
    #: seconds to wait for a rank; 0: GRADWIRE_TIMEOUT, else 600
    timeout: float
    #: names the job on this host; null: from the launcher's variables
    job: bytes
    #: how ranks find each other; null: by the job's name
    exchange: Any
    #: passed to `exchange`
    exchange_user: int | None
    #: "host:port" at which rank 0 listens for ranks of other hosts; null: GRADWIRE_RENDEZVOUS.
    rendezvous: bytes
    #: What a rank must know to join at `rendezvous`; null: GRADWIRE_SECRET.
    secret: bytes
    #: Such as "eth0", for data between hosts; null: GRADWIRE_INTERFACE, else it is found.
    network_interface: bytes
    #: Seconds until another host's silent rank is lost; 0: GRADWIRE_HEARTBEAT, else 30.
    heartbeat: float

    _fields_ = (
        ("size", ctypes.c_uint64),
        ("rank", ctypes.c_int32),
        ("ranks", ctypes.c_int32),
        ("transport", ctypes.c_int32),
        ("threads", ctypes.c_int32),
        ("timeout", ctypes.c_double),
        ("job", ctypes.c_char_p),
        ("exchange", gw_exchange_fn),
        ("exchange_user", ctypes.c_void_p),
        ("rendezvous", ctypes.c_char_p),
        ("secret", ctypes.c_char_p),
        ("network_interface", ctypes.c_char_p),
        ("heartbeat", ctypes.c_double),
    )


class gw_context_info(ctypes.Structure):
    """What a context chose."""

    #: set by the caller to the size of this struct
    size: int
    #: this process's rank
    rank: int
    #: ranks in the job
    ranks: int
    #: this process's place among the ranks of its host
    local_rank: int
    #: ranks on this host
    local_ranks: int
    #: hosts in the job
    hosts: int
    #: threads that kernels use
    threads: int
    #: seconds that a wait for a rank may last
    timeout: float
    #: "shm", "ucx" or "shm+ucx"; static
    transport: bytes
    #: the kernels in use; static
    isa: bytes
    #: of all levels of cache, what one core can count on
    cache_bytes: int

    _fields_ = (
        ("size", ctypes.c_uint64),
        ("rank", ctypes.c_int32),
        ("ranks", ctypes.c_int32),
        ("local_rank", ctypes.c_int32),
        ("local_ranks", ctypes.c_int32),
        ("hosts", ctypes.c_int32),
        ("threads", ctypes.c_int32),
        ("timeout", ctypes.c_double),
        ("transport", ctypes.c_char_p),
        ("isa", ctypes.c_char_p),
        ("cache_bytes", ctypes.c_int64),
    )


class gw_counters(ctypes.Structure):
    """Totals since a context was created."""

    #: set by the caller to the size of this struct
    size: int
    #: bytes sent to other ranks, or written into their memory
    bytes_sent: int
    #: bytes received from other ranks, or read from their memory
    bytes_received: int
    #: collectives completed
    collectives: int
    #: optimizer steps that were skipped
    skipped_steps: int
    #: spent waiting for other ranks to reach a collective
    wait_seconds: float
    #: the job's rank that most of that time was spent on, or -1
    slowest_rank: int
    #: how much of it
    slowest_rank_seconds: float
    #: frames sent to other ranks, not counting NCCL's
    messages_sent: int
    #: ranks that this one has connected to through UCX
    connections: int
    #: memory that is held now to keep slow links full
    window_bytes: int

    _fields_ = (
        ("size", ctypes.c_uint64),
        ("bytes_sent", ctypes.c_int64),
        ("bytes_received", ctypes.c_int64),
        ("collectives", ctypes.c_int64),
        ("skipped_steps", ctypes.c_int64),
        ("wait_seconds", ctypes.c_double),
        ("slowest_rank", ctypes.c_int64),
        ("slowest_rank_seconds", ctypes.c_double),
        ("messages_sent", ctypes.c_int64),
        ("connections", ctypes.c_int64),
        ("window_bytes", ctypes.c_int64),
    )


class gw_wrap_options(ctypes.Structure):
    """How to wrap the caller's memory."""

    #: set by gw_wrap_options_init()
    size: int
    #: default GW_DEVICE_CPU
    device: int
    #: which device of that kind
    device_index: int
    #: 1: calls that would write to the memory are refused
    read_only: int
    #: called once nothing uses the memory; may be null
    deleter: Any
    #: passed to `deleter`
    deleter_user: int | None

    _fields_ = (
        ("size", ctypes.c_uint64),
        ("device", ctypes.c_int32),
        ("device_index", ctypes.c_int32),
        ("read_only", ctypes.c_int64),
        ("deleter", gw_deleter_fn),
        ("deleter_user", ctypes.c_void_p),
    )


class gw_tensor_info(ctypes.Structure):
    """What a tensor holds. The pointers are valid until it is released or gets new rows."""

    #: set by the caller to the size of this struct
    size: int
    #: the element type
    dtype: int
    #: dense or sparse
    layout: int
    #: where the memory is
    device: int
    #: which device of that kind
    device_index: int
    #: the length of `shape` and `strides`
    dimensions: int
    #: 1 if `data` must not be written
    read_only: int
    #: for a sparse tensor, the shape of the whole table
    shape: Any
    #: in elements
    strides: Any
    #: the product of `shape`
    elements: int
    #: the first element; for a sparse tensor, its rows end to end
    data: int | None
    #: sparse: how many rows are stored
    rows: int
    #: sparse: the index of each stored row
    indices: Any

    _fields_ = (
        ("size", ctypes.c_uint64),
        ("dtype", ctypes.c_int32),
        ("layout", ctypes.c_int32),
        ("device", ctypes.c_int32),
        ("device_index", ctypes.c_int32),
        ("dimensions", ctypes.c_int32),
        ("read_only", ctypes.c_int32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("elements", ctypes.c_int64),
        ("data", ctypes.c_void_p),
        ("rows", ctypes.c_int64),
        ("indices", ctypes.POINTER(ctypes.c_int64)),
    )


class gw_reducer_options(ctypes.Structure):
    """How a reducer works. All ranks must pass the same."""

    #: set by gw_reducer_options_init()
    size: int
    #: dense gradients travel in buckets of about this size; 25 MiB
    bucket_bytes: int
    #: default GW_DIVIDE_BY_RANKS
    divisor: int
    #: 1: finishing without one of the gradients is an error; default 0
    require_all: int
    #: 1: dense 16-bit gradients add up in their own type, and not in float32; default 0.
    accumulate_in_16_bits: int

    _fields_ = (
        ("size", ctypes.c_uint64),
        ("bucket_bytes", ctypes.c_int64),
        ("divisor", ctypes.c_int32),
        ("require_all", ctypes.c_int32),
        ("accumulate_in_16_bits", ctypes.c_int64),
    )


class gw_sharding_options(ctypes.Structure):
    """Where sharded weights lie. All ranks must pass the same, but for `device_index`."""

    #: set by gw_sharding_options_init()
    size: int
    #: where gathered weights are; default GW_DEVICE_CPU
    device: int
    #: which device of that kind
    device_index: int
    #: Each so many consecutive ranks hold one copy; may be GW_EACH_HOST; default 0: all.
    ranks: int
    #: 1: shards of weights and gradients stay on the host, which updates them; default 0.
    offload: int

    _fields_ = (
        ("size", ctypes.c_uint64),
        ("device", ctypes.c_int32),
        ("device_index", ctypes.c_int32),
        ("ranks", ctypes.c_int32),
        ("offload", ctypes.c_int32),
    )


class gw_sharding_info(ctypes.Structure):
    """How a sharding turned out."""

    #: set by the caller to the size of this struct
    size: int
    #: how many ranks hold one copy
    ranks: int
    #: 1: they map it, so all weights can be read at any time
    is_single_copy: int

    _fields_ = (
        ("size", ctypes.c_uint64),
        ("ranks", ctypes.c_int32),
        ("is_single_copy", ctypes.c_int32),
    )


class gw_lookup_options(ctypes.Structure):
    """How to look ids up. The fields follow torch's embedding and embedding_bag."""

    #: set by gw_lookup_options_init()
    size: int
    #: default GW_POOL_NONE
    pooling: int
    #: 1: the last offset ends the last bag; default 0
    include_last_offset: int
    #: This id gets no gradient, and a bag leaves it out; default -1: none.
    padding_index: int
    #: Rows with a larger norm are first scaled down to this, for good; default 0: never.
    max_norm: float
    #: the p of that norm, which may be infinity; default 2
    norm_type: float
    #: 1: it belongs to a training step, which its failure ends on all ranks; default 0.
    is_training: int
    #: 1: the gradient of the sample weights will be asked for; default 0.
    trains_sample_weights: int

    _fields_ = (
        ("size", ctypes.c_uint64),
        ("pooling", ctypes.c_int32),
        ("include_last_offset", ctypes.c_int32),
        ("padding_index", ctypes.c_int64),
        ("max_norm", ctypes.c_double),
        ("norm_type", ctypes.c_double),
        ("is_training", ctypes.c_int32),
        ("trains_sample_weights", ctypes.c_int32),
    )


class gw_rule_options(ctypes.Structure):
    """The rule and hyperparameters of a parameter group. Setting one that the rule lacks is
    refused.
    """

    #: set by gw_rule_options_init()
    size: int
    #: the formula
    rule: int
    #: 1: step up the gradient; default 0
    maximize: int
    #: default 0.001; Adagrad 0.01; Lion 0.0001
    learning_rate: float
    #: Adam and Lion; default 0.9
    beta1: float
    #: Adam 0.999; Lion 0.99
    beta2: float
    #: Adam 1e-8; Adagrad 1e-10; Muon 1e-7
    epsilon: float
    #: AdamW 0.01; Muon 0.1; else 0
    weight_decay: float
    #: SGD 0; Muon 0.95
    momentum: float
    #: SGD; default 0
    dampening: float
    #: Adagrad; default 0
    learning_rate_decay: float
    #: Adagrad; default 0
    initial_accumulator: float
    #: SGD 0; Muon 1
    nesterov: int
    #: Adam and AdamW; default 0
    amsgrad: int
    #: Adam, SGD and Lion: 8 keeps moments and masters in a byte each, but for small tensors and
    #: float64. It cannot change later. Default 32, which 0 means too.
    state_bits: int
    #: Muon: a round maps singular value s to a s + b s^3 + c s^5; 3.4445
    ns_a: float
    #: Muon; default -4.775
    ns_b: float
    #: Muon; default 2.0315
    ns_c: float
    #: Muon: rounds of the Newton-Schulz iteration; default 5
    ns_steps: int
    #: Muon: 1 sizes the update as AdamW's, and 0, the default, by sqrt(max(1, rows / columns)).
    match_rms_adamw: int
    #: Muon: a tensor is a stack of matrices, each of this many of its last dimensions. The first of
    #: those counts the rows. Default 0: two of three, as for experts, and else all, as for filters.
    matrix_dimensions: int
    #: Muon: 1 if a matrix of two dimensions is [inputs, outputs], so its rows come second.
    transposed: int

    _fields_ = (
        ("size", ctypes.c_uint64),
        ("rule", ctypes.c_int32),
        ("maximize", ctypes.c_int32),
        ("learning_rate", ctypes.c_double),
        ("beta1", ctypes.c_double),
        ("beta2", ctypes.c_double),
        ("epsilon", ctypes.c_double),
        ("weight_decay", ctypes.c_double),
        ("momentum", ctypes.c_double),
        ("dampening", ctypes.c_double),
        ("learning_rate_decay", ctypes.c_double),
        ("initial_accumulator", ctypes.c_double),
        ("nesterov", ctypes.c_int32),
        ("amsgrad", ctypes.c_int32),
        ("state_bits", ctypes.c_int64),
        ("ns_a", ctypes.c_double),
        ("ns_b", ctypes.c_double),
        ("ns_c", ctypes.c_double),
        ("ns_steps", ctypes.c_int32),
        ("match_rms_adamw", ctypes.c_int32),
        ("matrix_dimensions", ctypes.c_int32),
        ("transposed", ctypes.c_int32),
    )


class gw_optimizer_options(ctypes.Structure):
    """What applies to a whole step. All ranks must pass the same."""

    #: set by gw_optimizer_options_init()
    size: int
    #: clip all gradients together to this L2 norm; default 0: never
    max_gradient_norm: float
    #: gradients are divided by this; default 1
    loss_scale: float
    #: of a dynamic loss scale; default 2
    growth_factor: float
    #: of a dynamic loss scale, after a skipped step; default 0.5
    backoff_factor: float
    #: steps without a skip before it grows; default 2000
    growth_interval: int
    #: 1: `loss_scale` is only the first; default 0
    dynamic_loss_scale: int
    #: default GW_CHECK_AUTO
    finite_check: int
    #: this many skips in a row are GW_ERROR_DIVERGED; default 100; 0: never
    max_skips: int
    #: 1: each rank keeps state for its slice only, and the optimizer takes over the reduction of
    #: its parameters from the list's reducer, so that no rank has their whole average. Adding a
    #: group is then collective. Weights from gw_tensor_create_shared() are all-gathered with no
    #: copy.
    shard: int
    #: 1: the weights are on a device, but masters and moments stay on the host; default 0.
    offload: int
    #: Ranks that hold the other parts of the model and share one norm and skip; may be null.
    stages: int | None
    #: A dynamic loss scale backs off no further than this; default 0, which means 1.
    min_loss_scale: float

    _fields_ = (
        ("size", ctypes.c_uint64),
        ("max_gradient_norm", ctypes.c_double),
        ("loss_scale", ctypes.c_double),
        ("growth_factor", ctypes.c_double),
        ("backoff_factor", ctypes.c_double),
        ("growth_interval", ctypes.c_int32),
        ("dynamic_loss_scale", ctypes.c_int32),
        ("finite_check", ctypes.c_int32),
        ("max_skips", ctypes.c_int32),
        ("shard", ctypes.c_int32),
        ("offload", ctypes.c_int32),
        ("stages", ctypes.c_void_p),
        ("min_loss_scale", ctypes.c_double),
    )


class gw_step_report(ctypes.Structure):
    """What the last step did."""

    #: set by the caller to the size of this struct
    size: int
    #: 1 if it changed nothing
    skipped: int
    #: the first parameter of this list with such a gradient, or -1
    non_finite: int
    #: unscaled and before clipping; NaN if it was not computed
    gradient_norm: float
    #: what to multiply the next loss by
    loss_scale: float
    #: steps since the loss scale last changed
    steps_since_growth: int
    #: skipped steps since the last one applied
    skips_in_a_row: int

    _fields_ = (
        ("size", ctypes.c_uint64),
        ("skipped", ctypes.c_int32),
        ("non_finite", ctypes.c_int32),
        ("gradient_norm", ctypes.c_double),
        ("loss_scale", ctypes.c_double),
        ("steps_since_growth", ctypes.c_int32),
        ("skips_in_a_row", ctypes.c_int32),
    )


class gw_checkpoint_reader_info(ctypes.Structure):
    """What a saved checkpoint has, beside its tensors."""

    #: set by the caller to the size of this struct
    size: int
    #: of its format; 0 for plain safetensors files
    version: int
    #: that hold data
    files: int
    #: in those
    bytes: int
    #: how many
    values: int

    _fields_ = (
        ("size", ctypes.c_uint64),
        ("version", ctypes.c_int64),
        ("files", ctypes.c_int64),
        ("bytes", ctypes.c_int64),
        ("values", ctypes.c_int64),
    )


class gw_export_options(ctypes.Structure):
    """How weights are exported."""

    #: set by gw_export_options_init()
    size: int
    #: more is split into files with an index; default 5 GB
    max_file_bytes: int
    #: the gw_dtype for floating tensors; default 0: each one's own
    dtype: int

    _fields_ = (
        ("size", ctypes.c_uint64),
        ("max_file_bytes", ctypes.c_int64),
        ("dtype", ctypes.c_int64),
    )


class gw_saved_tensor(ctypes.Structure):
    """A tensor of a saved checkpoint. The pointers are valid until the reader is released."""

    #: set by the caller to the size of this struct
    size: int
    #: its prefix and name
    key: bytes
    #: the element type
    dtype: int
    #: the length of `shape`
    dimensions: int
    #: of the whole tensor, even if it was saved in slices
    shape: Any
    #: 1 if it is an optimizer's state array
    is_state: int

    _fields_ = (
        ("size", ctypes.c_uint64),
        ("key", ctypes.c_char_p),
        ("dtype", ctypes.c_int32),
        ("dimensions", ctypes.c_int32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("is_state", ctypes.c_int64),
    )


class gw_channel_options(ctypes.Structure):
    """How a channel works."""

    #: set by gw_channel_options_init()
    size: int
    #: a larger message is refused on arrival; default 16 GiB
    max_message_bytes: int
    #: this stage's tensor-parallel ranks; may be null
    partition: int | None
    #: the GPU on which tensors from a GPU arrive; -1: the current one
    device_index: int

    _fields_ = (
        ("size", ctypes.c_uint64),
        ("max_message_bytes", ctypes.c_int64),
        ("partition", ctypes.c_void_p),
        ("device_index", ctypes.c_int64),
    )


class gw_instruction(ctypes.Structure):
    """One instruction. Stage s runs on rank s modulo the ranks; each pair of stages needs a
    channel.
    """

    #: set by the caller to the size of this struct
    size: int
    #: what to do
    action: int
    #: for which of this rank's stages
    stage: int
    #: on which micro-batch
    microbatch: int
    #: the rank at the other end of a send or receive, else -1
    peer: int

    _fields_ = (
        ("size", ctypes.c_uint64),
        ("action", ctypes.c_int32),
        ("stage", ctypes.c_int32),
        ("microbatch", ctypes.c_int32),
        ("peer", ctypes.c_int32),
    )


# The type of each function's result, then those of its arguments.
SIGNATURES: Final[dict[str, list[Any]]] = {
    "gw_status_name": [ctypes.c_char_p, ctypes.c_int32],
    "gw_last_error": [ctypes.c_char_p],
    "gw_retain": [ctypes.c_int32, ctypes.c_void_p],
    "gw_release": [ctypes.c_int32, ctypes.c_void_p],
    "gw_version": [ctypes.c_int32],
    "gw_library_describe": [ctypes.c_int32, ctypes.POINTER(gw_library_info)],
    "gw_backend_describe": [ctypes.c_int32, ctypes.c_int32, ctypes.POINTER(gw_backend_info)],
    "gw_setting_describe": [ctypes.c_int32, ctypes.c_int32, ctypes.POINTER(gw_setting_info)],
    "gw_set_parallel_for": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p],
    "gw_context_options_init": [ctypes.c_int32, ctypes.POINTER(gw_context_options), ctypes.c_uint64],
    "gw_context_create": [ctypes.c_int32, ctypes.POINTER(gw_context_options), ctypes.POINTER(ctypes.c_void_p)],
    "gw_context_describe": [ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(gw_context_info)],
    "gw_context_counters": [ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(gw_counters)],
    "gw_context_world": [ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p)],
    "gw_context_close": [ctypes.c_int32, ctypes.c_void_p],
    "gw_context_abort": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_char_p],
    "gw_group_rank": [ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(ctypes.c_int32)],
    "gw_group_size": [ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(ctypes.c_int32)],
    "gw_group_job_rank": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_int32)],
    "gw_group_split": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p)],
    "gw_group_grid": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p), ctypes.POINTER(ctypes.c_void_p)],
    "gw_group_shrink": [ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p)],
    "gw_group_close": [ctypes.c_int32, ctypes.c_void_p],
    "gw_group_abort": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_char_p],
    "gw_tensor_create": [ctypes.c_int32, ctypes.c_int32, ctypes.c_int32, ctypes.POINTER(ctypes.c_int64), ctypes.POINTER(ctypes.c_void_p)],
    "gw_tensor_create_shared": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.c_int32, ctypes.POINTER(ctypes.c_int64), ctypes.POINTER(ctypes.c_void_p)],
    "gw_tensor_create_sparse": [ctypes.c_int32, ctypes.c_int32, ctypes.c_int32, ctypes.POINTER(ctypes.c_int64), ctypes.POINTER(ctypes.c_void_p)],
    "gw_tensor_create_on": [ctypes.c_int32, ctypes.c_int32, ctypes.c_int32, ctypes.c_int32, ctypes.c_int32, ctypes.c_int32, ctypes.POINTER(ctypes.c_int64), ctypes.POINTER(ctypes.c_void_p)],
    "gw_tensor_copy": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64],
    "gw_tensor_accumulate": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64],
    "gw_wrap_options_init": [ctypes.c_int32, ctypes.POINTER(gw_wrap_options), ctypes.c_uint64],
    "gw_tensor_wrap": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.c_int32, ctypes.POINTER(ctypes.c_int64), ctypes.POINTER(ctypes.c_int64), ctypes.POINTER(gw_wrap_options), ctypes.POINTER(ctypes.c_void_p)],
    "gw_tensor_wrap_rows": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64, ctypes.POINTER(ctypes.c_int64), ctypes.c_void_p],
    "gw_tensor_set_rows": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p],
    "gw_tensor_get_rows": [ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p), ctypes.POINTER(ctypes.c_void_p)],
    "gw_tensor_describe": [ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(gw_tensor_info)],
    "gw_tensor_from_dlpack": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p)],
    "gw_tensor_to_dlpack": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p)],
    "gw_request_wait": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_double],
    "gw_request_wait_stream": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64],
    "gw_tensor_ready": [ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p)],
    "gw_set_interrupt": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p],
    "gw_set_call_name": [ctypes.c_int32, ctypes.c_char_p],
    "gw_all_reduce": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int32, ctypes.c_int64, ctypes.POINTER(ctypes.c_void_p)],
    "gw_reduce_scatter": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int32, ctypes.c_int32, ctypes.POINTER(ctypes.c_int64), ctypes.c_int64, ctypes.POINTER(ctypes.c_void_p)],
    "gw_all_gather": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_int64), ctypes.c_int64, ctypes.POINTER(ctypes.c_void_p)],
    "gw_all_to_all": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_int64), ctypes.POINTER(ctypes.c_int64), ctypes.c_int64, ctypes.POINTER(ctypes.c_void_p)],
    "gw_broadcast": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int32, ctypes.c_int64, ctypes.POINTER(ctypes.c_void_p)],
    "gw_barrier": [ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p)],
    "gw_named_barrier": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p)],
    "gw_parameters_create": [ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p)],
    "gw_parameters_add": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_int32)],
    "gw_parameters_add_local": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_int32)],
    "gw_parameters_set_wire_dtype": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32],
    "gw_parameters_commit": [ctypes.c_int32, ctypes.c_void_p],
    "gw_parameters_count": [ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(ctypes.c_int32)],
    "gw_parameters_find": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_char_p, ctypes.POINTER(ctypes.c_int32)],
    "gw_parameters_broadcast": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.c_int64, ctypes.POINTER(ctypes.c_void_p)],
    "gw_parameters_set_gradients": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_int32), ctypes.POINTER(ctypes.c_void_p)],
    "gw_parameters_bind": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_int32), ctypes.POINTER(ctypes.c_void_p), ctypes.POINTER(ctypes.c_void_p)],
    "gw_parameters_place_gradients": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_int32), ctypes.POINTER(ctypes.c_void_p), ctypes.POINTER(ctypes.c_void_p), ctypes.c_int32],
    "gw_parameters_checksums": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_int32), ctypes.c_uint64, ctypes.c_int64, ctypes.POINTER(ctypes.c_uint64), ctypes.POINTER(ctypes.c_uint64)],
    "gw_parameters_gradient": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p)],
    "gw_parameters_tie": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.c_void_p],
    "gw_parameters_sum_tied": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64],
    "gw_reducer_options_init": [ctypes.c_int32, ctypes.POINTER(gw_reducer_options), ctypes.c_uint64],
    "gw_reducer_create": [ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(gw_reducer_options), ctypes.POINTER(ctypes.c_void_p)],
    "gw_reducer_create_for": [ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(gw_reducer_options), ctypes.c_int32, ctypes.POINTER(ctypes.c_int32), ctypes.POINTER(ctypes.c_void_p)],
    "gw_reducer_buffer": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p)],
    "gw_reducer_accumulate": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_int32), ctypes.POINTER(ctypes.c_void_p), ctypes.c_int64],
    "gw_reducer_submit": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_int32), ctypes.POINTER(ctypes.c_void_p), ctypes.c_int64],
    "gw_reducer_expect": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_int32), ctypes.c_int32, ctypes.c_int64],
    "gw_reducer_finish": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64, ctypes.POINTER(ctypes.c_void_p)],
    "gw_reducer_join": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64, ctypes.POINTER(ctypes.c_void_p)],
    "gw_reducer_active": [ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(ctypes.c_int32)],
    "gw_reducer_used": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_uint8)],
    "gw_reducer_clear": [ctypes.c_int32, ctypes.c_void_p],
    "gw_sharding_options_init": [ctypes.c_int32, ctypes.POINTER(gw_sharding_options), ctypes.c_uint64],
    "gw_sharding_create": [ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(gw_sharding_options), ctypes.POINTER(ctypes.c_void_p)],
    "gw_sharding_describe": [ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(gw_sharding_info)],
    "gw_sharding_add_unit": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_char_p, ctypes.POINTER(ctypes.c_int32)],
    "gw_sharding_add_tensor": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.c_int32, ctypes.POINTER(ctypes.c_int64), ctypes.POINTER(ctypes.c_int64), ctypes.POINTER(ctypes.c_int32)],
    "gw_sharding_commit": [ctypes.c_int32, ctypes.c_void_p],
    "gw_sharding_gather": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.c_int64],
    "gw_sharding_weights": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p)],
    "gw_sharding_drop": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.c_int64],
    "gw_sharding_commit_writes": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_int32), ctypes.c_int32, ctypes.c_int64],
    "gw_parameters_add_sharded": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int32, ctypes.c_int32, ctypes.POINTER(ctypes.c_int32)],
    "gw_accumulator_create": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_int32), ctypes.POINTER(ctypes.c_void_p)],
    "gw_accumulator_add": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.c_void_p],
    "gw_accumulator_flush": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64],
    "gw_accumulator_end_pass": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64],
    "gw_accumulator_finish": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64],
    "gw_accumulator_shard": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p)],
    "gw_accumulator_clear": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_int32)],
    "gw_sharding_add_table": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int32, ctypes.c_int64, ctypes.c_int64, ctypes.POINTER(ctypes.c_int32), ctypes.POINTER(ctypes.c_int32)],
    "gw_sharding_write_rows": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.c_int64, ctypes.c_void_p, ctypes.c_int32, ctypes.c_int64],
    "gw_sharding_own_rows": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p)],
    "gw_lookup_options_init": [ctypes.c_int32, ctypes.POINTER(gw_lookup_options), ctypes.c_uint64],
    "gw_lookup_create": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.POINTER(gw_lookup_options), ctypes.POINTER(ctypes.c_void_p)],
    "gw_sharding_look_up": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p), ctypes.c_int64],
    "gw_accumulator_add_lookup": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p],
    "gw_lookup_gradients": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64],
    "gw_rule_options_init": [ctypes.c_int32, ctypes.POINTER(gw_rule_options), ctypes.c_uint64, ctypes.c_int32],
    "gw_optimizer_options_init": [ctypes.c_int32, ctypes.POINTER(gw_optimizer_options), ctypes.c_uint64],
    "gw_optimizer_create": [ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(gw_optimizer_options), ctypes.POINTER(ctypes.c_void_p)],
    "gw_optimizer_add_group": [ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(gw_rule_options), ctypes.c_int32, ctypes.POINTER(ctypes.c_int32), ctypes.POINTER(ctypes.c_int32)],
    "gw_optimizer_get_rule": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(gw_rule_options)],
    "gw_optimizer_set_rule": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(gw_rule_options)],
    "gw_optimizer_step": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64, ctypes.POINTER(ctypes.c_void_p)],
    "gw_optimizer_report": [ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(gw_step_report)],
    "gw_optimizer_loss_scale": [ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p)],
    "gw_optimizer_set_loss_scale": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_double, ctypes.c_int32, ctypes.c_int32],
    "gw_optimizer_state": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.c_char_p, ctypes.POINTER(ctypes.c_void_p)],
    "gw_optimizer_get_state": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.c_char_p, ctypes.POINTER(ctypes.c_void_p)],
    "gw_optimizer_set_state": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.c_char_p, ctypes.c_void_p],
    "gw_optimizer_state_bits": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_int32)],
    "gw_optimizer_slice": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_int64), ctypes.POINTER(ctypes.c_int64)],
    "gw_optimizer_get_steps": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_int64)],
    "gw_optimizer_set_steps": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.c_int64],
    "gw_checkpoint_create": [ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p)],
    "gw_checkpoint_add_parameters": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p],
    "gw_checkpoint_add_optimizer": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p],
    "gw_checkpoint_add_optimizer_as": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_char_p)],
    "gw_checkpoint_add_tensor": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p],
    "gw_checkpoint_set_value": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p],
    "gw_checkpoint_get_value": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_char_p, ctypes.POINTER(ctypes.c_char_p)],
    "gw_checkpoint_save": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_char_p],
    "gw_checkpoint_save_in_background": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_char_p, ctypes.POINTER(ctypes.c_void_p)],
    "gw_checkpoint_save_numbered": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p)],
    "gw_checkpoint_find_latest": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_char_p, ctypes.POINTER(ctypes.c_int64)],
    "gw_checkpoint_allow_new_rows": [ctypes.c_int32, ctypes.c_void_p],
    "gw_checkpoint_load": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_char_p],
    "gw_checkpoint_reader_create": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_char_p, ctypes.POINTER(ctypes.c_void_p)],
    "gw_checkpoint_reader_count": [ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(ctypes.c_int32)],
    "gw_checkpoint_reader_describe": [ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(gw_checkpoint_reader_info)],
    "gw_checkpoint_reader_value_key": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_char_p)],
    "gw_checkpoint_reader_verify": [ctypes.c_int32, ctypes.c_void_p],
    "gw_export_options_init": [ctypes.c_int32, ctypes.POINTER(gw_export_options), ctypes.c_uint64],
    "gw_checkpoint_reader_export": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_char_p, ctypes.POINTER(gw_export_options)],
    "gw_checkpoint_reader_get": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(gw_saved_tensor)],
    "gw_checkpoint_reader_get_value": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_char_p, ctypes.POINTER(ctypes.c_char_p)],
    "gw_checkpoint_read": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p],
    "gw_message_create": [ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p)],
    "gw_message_add": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int32],
    "gw_message_count": [ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(ctypes.c_int32)],
    "gw_message_get": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p), ctypes.POINTER(ctypes.c_int32)],
    "gw_message_clear": [ctypes.c_int32, ctypes.c_void_p],
    "gw_message_reply": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p), ctypes.c_void_p],
    "gw_channel_options_init": [ctypes.c_int32, ctypes.POINTER(gw_channel_options), ctypes.c_uint64],
    "gw_channel_create": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.c_char_p, ctypes.POINTER(gw_channel_options), ctypes.POINTER(ctypes.c_void_p)],
    "gw_channel_send": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.POINTER(ctypes.c_void_p)],
    "gw_channel_receive": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.POINTER(ctypes.c_void_p)],
    "gw_schedule_create": [ctypes.c_int32, ctypes.c_int32, ctypes.c_int32, ctypes.c_int32, ctypes.c_int32, ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p)],
    "gw_schedule_count": [ctypes.c_int32, ctypes.c_void_p, ctypes.POINTER(ctypes.c_int32)],
    "gw_schedule_get": [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.POINTER(gw_instruction)],
}
