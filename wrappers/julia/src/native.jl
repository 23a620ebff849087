# Generated from api/gradwire.h by wrappers/generator/generate.py. Do not edit.

"""
Every constant, struct and function of the C library, under its C name and with C's conventions.

A function throws if its status is an error, and lets the collector run meanwhile. It takes
`nothing` for null, and a `Gradwire.Handle` or an address for a handle.
"""
module Native

using ..Gradwire: Address, @call

export
    GW_VERSION_MAJOR, GW_VERSION_MINOR, GW_VERSION_PATCH, GW_MAX_DIMENSIONS, GW_MAX_NAME,
    GW_MAX_RANKS, GW_MAX_MESSAGE_ENTRIES, GW_MAX_FORWARD_PASSES, GW_OK, GW_PENDING,
    GW_ERROR_ARGUMENT, GW_ERROR_STATE, GW_ERROR_UNSUPPORTED, GW_ERROR_UNAVAILABLE, GW_ERROR_MEMORY,
    GW_ERROR_SYSTEM, GW_ERROR_MISMATCH, GW_ERROR_TIMEOUT, GW_ERROR_PEER, GW_ERROR_ABORTED,
    GW_ERROR_DIVERGED, GW_ERROR_CORRUPT, GW_FLOAT64, GW_FLOAT32, GW_FLOAT16, GW_BFLOAT16, GW_INT8,
    GW_INT16, GW_INT32, GW_INT64, GW_UINT8, GW_UINT16, GW_UINT32, GW_UINT64, GW_BOOL, GW_DENSE,
    GW_SPARSE, GW_DEVICE_CPU, GW_DEVICE_CUDA, GW_STREAM_NONE, GW_TRANSPORT_AUTO, GW_TRANSPORT_SHM,
    GW_TRANSPORT_UCX, GW_DLPACK_LEGACY, GW_DLPACK_VERSIONED, GW_UNTIL_DONE, GW_SUM, GW_MEAN, GW_MIN,
    GW_MAX, GW_REPLICATED, GW_PARTIAL, GW_DIVIDE_BY_RANKS, GW_DIVIDE_BY_ACTIVE, GW_DIVIDE_BY_ONE,
    GW_EACH_HOST, GW_POOL_NONE, GW_POOL_SUM, GW_POOL_MEAN, GW_POOL_MAX, GW_ADAM, GW_ADAMW,
    GW_SPARSE_ADAM, GW_SGD, GW_ADAGRAD, GW_ROWWISE_ADAGRAD, GW_LION, GW_MUON, GW_CHECK_AUTO,
    GW_CHECK_ALWAYS, GW_CHECK_NEVER, GW_NEEDS_GRADIENT, GW_PARTITIONED, GW_TRANSIENT, GW_METADATA,
    GW_SCHEDULE_GPIPE, GW_SCHEDULE_1F1B, GW_SCHEDULE_INTERLEAVED, GW_SCHEDULE_ZERO_BUBBLE,
    GW_SCHEDULE_FORWARD, GW_RECEIVE_ACTIVATIONS, GW_FORWARD, GW_SEND_ACTIVATIONS,
    GW_RECEIVE_GRADIENTS, GW_BACKWARD, GW_BACKWARD_INPUTS, GW_BACKWARD_WEIGHTS, GW_SEND_GRADIENTS,
    gw_library_info, gw_backend_info, gw_setting_info, gw_context_options, gw_context_info,
    gw_counters, gw_wrap_options, gw_tensor_info, gw_reducer_options, gw_sharding_options,
    gw_sharding_info, gw_lookup_options, gw_rule_options, gw_optimizer_options, gw_step_report,
    gw_checkpoint_reader_info, gw_export_options, gw_saved_tensor, gw_channel_options,
    gw_instruction, gw_status_name, gw_last_error, gw_retain, gw_release, gw_version,
    gw_library_describe, gw_backend_describe, gw_setting_describe, gw_set_parallel_for,
    gw_context_options_init, gw_context_create, gw_context_describe, gw_context_counters,
    gw_context_world, gw_context_close, gw_context_abort, gw_group_rank, gw_group_size,
    gw_group_job_rank, gw_group_split, gw_group_grid, gw_group_shrink, gw_group_close,
    gw_group_abort, gw_tensor_create, gw_tensor_create_shared, gw_tensor_create_sparse,
    gw_tensor_create_on, gw_tensor_copy, gw_tensor_accumulate, gw_wrap_options_init, gw_tensor_wrap,
    gw_tensor_wrap_rows, gw_tensor_set_rows, gw_tensor_get_rows, gw_tensor_describe,
    gw_tensor_from_dlpack, gw_tensor_to_dlpack, gw_request_wait, gw_request_wait_stream,
    gw_tensor_ready, gw_set_interrupt, gw_set_call_name, gw_all_reduce, gw_reduce_scatter,
    gw_all_gather, gw_all_to_all, gw_broadcast, gw_barrier, gw_named_barrier, gw_parameters_create,
    gw_parameters_add, gw_parameters_add_local, gw_parameters_set_wire_dtype, gw_parameters_commit,
    gw_parameters_count, gw_parameters_find, gw_parameters_broadcast, gw_parameters_set_gradients,
    gw_parameters_bind, gw_parameters_place_gradients, gw_parameters_checksums,
    gw_parameters_gradient, gw_parameters_tie, gw_parameters_sum_tied, gw_reducer_options_init,
    gw_reducer_create, gw_reducer_create_for, gw_reducer_buffer, gw_reducer_accumulate,
    gw_reducer_submit, gw_reducer_expect, gw_reducer_finish, gw_reducer_join, gw_reducer_active,
    gw_reducer_used, gw_reducer_clear, gw_sharding_options_init, gw_sharding_create,
    gw_sharding_describe, gw_sharding_add_unit, gw_sharding_add_tensor, gw_sharding_commit,
    gw_sharding_gather, gw_sharding_weights, gw_sharding_drop, gw_sharding_commit_writes,
    gw_parameters_add_sharded, gw_accumulator_create, gw_accumulator_add, gw_accumulator_flush,
    gw_accumulator_end_pass, gw_accumulator_finish, gw_accumulator_shard, gw_accumulator_clear,
    gw_sharding_add_table, gw_sharding_write_rows, gw_sharding_own_rows, gw_lookup_options_init,
    gw_lookup_create, gw_sharding_look_up, gw_accumulator_add_lookup, gw_lookup_gradients,
    gw_rule_options_init, gw_optimizer_options_init, gw_optimizer_create, gw_optimizer_add_group,
    gw_optimizer_get_rule, gw_optimizer_set_rule, gw_optimizer_step, gw_optimizer_report,
    gw_optimizer_loss_scale, gw_optimizer_set_loss_scale, gw_optimizer_state,
    gw_optimizer_get_state, gw_optimizer_set_state, gw_optimizer_state_bits, gw_optimizer_slice,
    gw_optimizer_get_steps, gw_optimizer_set_steps, gw_checkpoint_create,
    gw_checkpoint_add_parameters, gw_checkpoint_add_optimizer, gw_checkpoint_add_optimizer_as,
    gw_checkpoint_add_tensor, gw_checkpoint_set_value, gw_checkpoint_get_value, gw_checkpoint_save,
    gw_checkpoint_save_in_background, gw_checkpoint_save_numbered, gw_checkpoint_find_latest,
    gw_checkpoint_allow_new_rows, gw_checkpoint_load, gw_checkpoint_reader_create,
    gw_checkpoint_reader_count, gw_checkpoint_reader_describe, gw_checkpoint_reader_value_key,
    gw_checkpoint_reader_verify, gw_export_options_init, gw_checkpoint_reader_export,
    gw_checkpoint_reader_get, gw_checkpoint_reader_get_value, gw_checkpoint_read, gw_message_create,
    gw_message_add, gw_message_count, gw_message_get, gw_message_clear, gw_message_reply,
    gw_channel_options_init, gw_channel_create, gw_channel_send, gw_channel_receive,
    gw_schedule_create, gw_schedule_count, gw_schedule_get

"""
The version of this header.
"""
const GW_VERSION_MAJOR = Int32(0)

"""
The version of this header.
"""
const GW_VERSION_MINOR = Int32(2)

"""
The version of this header.
"""
const GW_VERSION_PATCH = Int32(0)

"""
Limits. Input past one is refused.

dimensions of a tensor
"""
const GW_MAX_DIMENSIONS = Int32(16)

"""
Limits. Input past one is refused.

bytes in a name
"""
const GW_MAX_NAME = Int32(1023)

"""
Limits. Input past one is refused.

ranks in a context
"""
const GW_MAX_RANKS = Int32(4096)

"""
Limits. Input past one is refused.

entries in a message
"""
const GW_MAX_MESSAGE_ENTRIES = Int32(16384)

"""
Limits. Input past one is refused.

micro-batches times a rank's stages, in a schedule
"""
const GW_MAX_FORWARD_PASSES = Int32(1048576)

"""
The result of a call, grouped by what the caller should do.
"""
const gw_status = Int32

"""
The result of a call, grouped by what the caller should do.

success
"""
const GW_OK = gw_status(0)

"""
The result of a call, grouped by what the caller should do.

not finished yet: wait again
"""
const GW_PENDING = gw_status(1)

"""
The result of a call, grouped by what the caller should do.

an argument or setting is wrong: fix the call
"""
const GW_ERROR_ARGUMENT = gw_status(2)

"""
The result of a call, grouped by what the caller should do.

the call is out of order: fix the sequence
"""
const GW_ERROR_STATE = gw_status(3)

"""
The result of a call, grouped by what the caller should do.

valid, but not something Gradwire does
"""
const GW_ERROR_UNSUPPORTED = gw_status(4)

"""
The result of a call, grouped by what the caller should do.

a back end is missing: install it or ask for another
"""
const GW_ERROR_UNAVAILABLE = gw_status(5)

"""
The result of a call, grouped by what the caller should do.

out of memory
"""
const GW_ERROR_MEMORY = gw_status(6)

"""
The result of a call, grouped by what the caller should do.

the operating system or a back end refused
"""
const GW_ERROR_SYSTEM = gw_status(7)

"""
The result of a call, grouped by what the caller should do.

ranks disagree: fix the program
"""
const GW_ERROR_MISMATCH = gw_status(8)

"""
The result of a call, grouped by what the caller should do.

the deadline passed while waiting for a rank
"""
const GW_ERROR_TIMEOUT = gw_status(9)

"""
The result of a call, grouped by what the caller should do.

a rank that was still needed has died or left
"""
const GW_ERROR_PEER = gw_status(10)

"""
The result of a call, grouped by what the caller should do.

a rank aborted the group
"""
const GW_ERROR_ABORTED = gw_status(11)

"""
The result of a call, grouped by what the caller should do.

too many steps in a row had gradients that were not finite
"""
const GW_ERROR_DIVERGED = gw_status(12)

"""
The result of a call, grouped by what the caller should do.

a checkpoint or a message is damaged, or of a newer format
"""
const GW_ERROR_CORRUPT = gw_status(13)

"""
An element type.
"""
const gw_dtype = Int32

"""
An element type.
"""
const GW_FLOAT64 = gw_dtype(1)

"""
An element type.
"""
const GW_FLOAT32 = gw_dtype(2)

"""
An element type.
"""
const GW_FLOAT16 = gw_dtype(3)

"""
An element type.
"""
const GW_BFLOAT16 = gw_dtype(4)

"""
An element type.
"""
const GW_INT8 = gw_dtype(5)

"""
An element type.
"""
const GW_INT16 = gw_dtype(6)

"""
An element type.
"""
const GW_INT32 = gw_dtype(7)

"""
An element type.
"""
const GW_INT64 = gw_dtype(8)

"""
An element type.
"""
const GW_UINT8 = gw_dtype(9)

"""
An element type.
"""
const GW_UINT16 = gw_dtype(10)

"""
An element type.
"""
const GW_UINT32 = gw_dtype(11)

"""
An element type.
"""
const GW_UINT64 = gw_dtype(12)

"""
An element type.

one byte
"""
const GW_BOOL = gw_dtype(13)

"""
How a tensor stores its elements.
"""
const gw_layout = Int32

"""
How a tensor stores its elements.

every element
"""
const GW_DENSE = gw_layout(0)

"""
How a tensor stores its elements.

some rows of the first dimension: int64 indices and a block of values
"""
const GW_SPARSE = gw_layout(1)

"""
Where a tensor's memory is. The values are DLPack's.
"""
const gw_device = Int32

"""
Where a tensor's memory is. The values are DLPack's.
"""
const GW_DEVICE_CPU = gw_device(1)

"""
Where a tensor's memory is. The values are DLPack's.
"""
const GW_DEVICE_CUDA = gw_device(2)

"""
The device stream that orders a call: a cudaStream_t as an integer. Host memory ignores it.
"""
const gw_stream = Int64

"""
The device stream that orders a call: a cudaStream_t as an integer. Host memory ignores it.

no stream, which is not the default stream, 0
"""
const GW_STREAM_NONE = gw_stream(-1)

"""
What carries data between ranks.
"""
const gw_transport = Int32

"""
What carries data between ranks.

GRADWIRE_TRANSPORT, else shared memory on a host and UCX between
"""
const GW_TRANSPORT_AUTO = gw_transport(0)

"""
What carries data between ranks.

shared memory only: all ranks must be on one host
"""
const GW_TRANSPORT_SHM = gw_transport(1)

"""
What carries data between ranks.

UCX everywhere
"""
const GW_TRANSPORT_UCX = gw_transport(2)

"""
Which of DLPack's two structs a pointer refers to.
"""
const gw_dlpack = Int32

"""
Which of DLPack's two structs a pointer refers to.

DLManagedTensor
"""
const GW_DLPACK_LEGACY = gw_dlpack(0)

"""
Which of DLPack's two structs a pointer refers to.

DLManagedTensorVersioned, major version 1
"""
const GW_DLPACK_VERSIONED = gw_dlpack(1)

"""
A timeout for gw_request_wait().

until the work ends, which the context's deadline bounds
"""
const GW_UNTIL_DONE = Int32(-1)

"""
How values from different ranks combine.
"""
const gw_reduction = Int32

"""
How values from different ranks combine.

integers wrap; for bool, "or"
"""
const GW_SUM = gw_reduction(1)

"""
How values from different ranks combine.

floating point only
"""
const GW_MEAN = gw_reduction(2)

"""
How values from different ranks combine.

NaN wins
"""
const GW_MIN = gw_reduction(3)

"""
How values from different ranks combine.

NaN wins
"""
const GW_MAX = gw_reduction(4)

"""
What a gradient holds, as ranks share it.
"""
const gw_placement = Int32

"""
What a gradient holds, as ranks share it.

the whole gradient, which is the same on every rank
"""
const GW_REPLICATED = gw_placement(0)

"""
What a gradient holds, as ranks share it.

this rank's term alone, not yet averaged: a step refuses it
"""
const GW_PARTIAL = gw_placement(1)

"""
What a sum over ranks is divided by.
"""
const gw_divisor = Int32

"""
What a sum over ranks is divided by.

all ranks of the group
"""
const GW_DIVIDE_BY_RANKS = gw_divisor(0)

"""
What a sum over ranks is divided by.

the ranks that still have data
"""
const GW_DIVIDE_BY_ACTIVE = gw_divisor(1)

"""
What a sum over ranks is divided by.

nothing: gradients are summed
"""
const GW_DIVIDE_BY_ONE = gw_divisor(2)

"""
For a sharding's `ranks`.

as many ranks as each host has
"""
const GW_EACH_HOST = Int32(-1)

"""
How the rows of a bag of ids combine. An empty bag gives zeros.
"""
const gw_pooling = Int32

"""
How the rows of a bag of ids combine. An empty bag gives zeros.

there are no bags: each id gives its row
"""
const GW_POOL_NONE = gw_pooling(0)

"""
How the rows of a bag of ids combine. An empty bag gives zeros.
"""
const GW_POOL_SUM = gw_pooling(1)

"""
How the rows of a bag of ids combine. An empty bag gives zeros.
"""
const GW_POOL_MEAN = gw_pooling(2)

"""
How the rows of a bag of ids combine. An empty bag gives zeros.

of each column; the first of equal values gets the gradient
"""
const GW_POOL_MAX = gw_pooling(3)

"""
An update formula, as in torch.optim. Under each, a sparse gradient touches only its rows.
"""
const gw_rule = Int32

"""
An update formula, as in torch.optim. Under each, a sparse gradient touches only its rows.

weight decay is added to the gradient
"""
const GW_ADAM = gw_rule(1)

"""
An update formula, as in torch.optim. Under each, a sparse gradient touches only its rows.

weight decay is decoupled
"""
const GW_ADAMW = gw_rule(2)

"""
An update formula, as in torch.optim. Under each, a sparse gradient touches only its rows.

adds epsilon before the bias correction; no weight decay
"""
const GW_SPARSE_ADAM = gw_rule(3)

"""
An update formula, as in torch.optim. Under each, a sparse gradient touches only its rows.

with momentum, dampening and Nesterov's variant
"""
const GW_SGD = gw_rule(4)

"""
An update formula, as in torch.optim. Under each, a sparse gradient touches only its rows.

one sum of squares for each element
"""
const GW_ADAGRAD = gw_rule(5)

"""
An update formula, as in torch.optim. Under each, a sparse gradient touches only its rows.

one for each row of a table: of its mean square
"""
const GW_ROWWISE_ADAGRAD = gw_rule(6)

"""
An update formula, as in torch.optim. Under each, a sparse gradient touches only its rows.

as in its paper, with sign(0) = 0 and decoupled decay
"""
const GW_LION = gw_rule(7)

"""
An update formula, as in torch.optim. Under each, a sparse gradient touches only its rows.

momentum, orthogonalised matrix by matrix; decoupled decay
"""
const GW_MUON = gw_rule(8)

"""
Whether a step looks for gradients that are not finite, and is skipped if there are any.
"""
const gw_finite_check = Int32

"""
Whether a step looks for gradients that are not finite, and is skipped if there are any.

with 16-bit gradients, loss scaling or clipping
"""
const GW_CHECK_AUTO = gw_finite_check(0)

"""
Whether a step looks for gradients that are not finite, and is skipped if there are any.

in every step
"""
const GW_CHECK_ALWAYS = gw_finite_check(1)

"""
Whether a step looks for gradients that are not finite, and is skipped if there are any.

refused with a dynamic loss scale
"""
const GW_CHECK_NEVER = gw_finite_check(2)

"""
Flags of a message's entry.
"""
const gw_entry_flags = Int32

"""
Flags of a message's entry.

floating point only
"""
const GW_NEEDS_GRADIENT = gw_entry_flags(1)

"""
Flags of a message's entry.

each rank of the `partition` has a copy, and sends one slice
"""
const GW_PARTITIONED = gw_entry_flags(2)

"""
Flags of a message's entry.

a dense host tensor that may change once gw_channel_send() returns
"""
const GW_TRANSIENT = gw_entry_flags(8)

"""
Flags of a message's entry.

it describes the other entries; the library only carries this flag
"""
const GW_METADATA = gw_entry_flags(16)

"""
The order in which a pipeline's ranks work through the micro-batches.
"""
const gw_schedule_kind = Int32

"""
The order in which a pipeline's ranks work through the micro-batches.

all forward passes, then all backward passes
"""
const GW_SCHEDULE_GPIPE = gw_schedule_kind(1)

"""
The order in which a pipeline's ranks work through the micro-batches.

one of each in turn, which bounds live activations
"""
const GW_SCHEDULE_1F1B = gw_schedule_kind(2)

"""
The order in which a pipeline's ranks work through the micro-batches.

1F1B with several stages on each rank
"""
const GW_SCHEDULE_INTERLEAVED = gw_schedule_kind(3)

"""
The order in which a pipeline's ranks work through the micro-batches.

1F1B with weight gradients put off to fill idle time
"""
const GW_SCHEDULE_ZERO_BUBBLE = gw_schedule_kind(4)

"""
The order in which a pipeline's ranks work through the micro-batches.

no backward pass
"""
const GW_SCHEDULE_FORWARD = gw_schedule_kind(5)

"""
What an instruction asks for. Sends and receives are only started; computing waits for them.
"""
const gw_action = Int32

"""
What an instruction asks for. Sends and receives are only started; computing waits for them.

from the previous stage
"""
const GW_RECEIVE_ACTIVATIONS = gw_action(1)

"""
What an instruction asks for. Sends and receives are only started; computing waits for them.

the stage's forward pass
"""
const GW_FORWARD = gw_action(2)

"""
What an instruction asks for. Sends and receives are only started; computing waits for them.

to the next stage
"""
const GW_SEND_ACTIVATIONS = gw_action(3)

"""
What an instruction asks for. Sends and receives are only started; computing waits for them.

from the next stage
"""
const GW_RECEIVE_GRADIENTS = gw_action(4)

"""
What an instruction asks for. Sends and receives are only started; computing waits for them.

the gradients of the stage's inputs and weights
"""
const GW_BACKWARD = gw_action(5)

"""
What an instruction asks for. Sends and receives are only started; computing waits for them.

those of its inputs only
"""
const GW_BACKWARD_INPUTS = gw_action(6)

"""
What an instruction asks for. Sends and receives are only started; computing waits for them.

those of its weights only
"""
const GW_BACKWARD_WEIGHTS = gw_action(7)

"""
What an instruction asks for. Sends and receives are only started; computing waits for them.

to the previous stage
"""
const GW_SEND_GRADIENTS = gw_action(8)

"""
Each enum's values by name, in lower case and without the words that all start with.
"""
const CHOICES = Dict{Symbol,Vector{Pair{Symbol,Int32}}}(
    :gw_status => [
        Symbol("ok") => GW_OK,
        Symbol("pending") => GW_PENDING,
        Symbol("error_argument") => GW_ERROR_ARGUMENT,
        Symbol("error_state") => GW_ERROR_STATE,
        Symbol("error_unsupported") => GW_ERROR_UNSUPPORTED,
        Symbol("error_unavailable") => GW_ERROR_UNAVAILABLE,
        Symbol("error_memory") => GW_ERROR_MEMORY,
        Symbol("error_system") => GW_ERROR_SYSTEM,
        Symbol("error_mismatch") => GW_ERROR_MISMATCH,
        Symbol("error_timeout") => GW_ERROR_TIMEOUT,
        Symbol("error_peer") => GW_ERROR_PEER,
        Symbol("error_aborted") => GW_ERROR_ABORTED,
        Symbol("error_diverged") => GW_ERROR_DIVERGED,
        Symbol("error_corrupt") => GW_ERROR_CORRUPT,
    ],
    :gw_dtype => [
        Symbol("float64") => GW_FLOAT64,
        Symbol("float32") => GW_FLOAT32,
        Symbol("float16") => GW_FLOAT16,
        Symbol("bfloat16") => GW_BFLOAT16,
        Symbol("int8") => GW_INT8,
        Symbol("int16") => GW_INT16,
        Symbol("int32") => GW_INT32,
        Symbol("int64") => GW_INT64,
        Symbol("uint8") => GW_UINT8,
        Symbol("uint16") => GW_UINT16,
        Symbol("uint32") => GW_UINT32,
        Symbol("uint64") => GW_UINT64,
        Symbol("bool") => GW_BOOL,
    ],
    :gw_layout => [
        Symbol("dense") => GW_DENSE,
        Symbol("sparse") => GW_SPARSE,
    ],
    :gw_device => [
        Symbol("cpu") => GW_DEVICE_CPU,
        Symbol("cuda") => GW_DEVICE_CUDA,
    ],
    :gw_transport => [
        Symbol("auto") => GW_TRANSPORT_AUTO,
        Symbol("shm") => GW_TRANSPORT_SHM,
        Symbol("ucx") => GW_TRANSPORT_UCX,
    ],
    :gw_dlpack => [
        Symbol("legacy") => GW_DLPACK_LEGACY,
        Symbol("versioned") => GW_DLPACK_VERSIONED,
    ],
    :gw_reduction => [
        Symbol("sum") => GW_SUM,
        Symbol("mean") => GW_MEAN,
        Symbol("min") => GW_MIN,
        Symbol("max") => GW_MAX,
    ],
    :gw_placement => [
        Symbol("replicated") => GW_REPLICATED,
        Symbol("partial") => GW_PARTIAL,
    ],
    :gw_divisor => [
        Symbol("ranks") => GW_DIVIDE_BY_RANKS,
        Symbol("active") => GW_DIVIDE_BY_ACTIVE,
        Symbol("one") => GW_DIVIDE_BY_ONE,
    ],
    :gw_pooling => [
        Symbol("none") => GW_POOL_NONE,
        Symbol("sum") => GW_POOL_SUM,
        Symbol("mean") => GW_POOL_MEAN,
        Symbol("max") => GW_POOL_MAX,
    ],
    :gw_rule => [
        Symbol("adam") => GW_ADAM,
        Symbol("adamw") => GW_ADAMW,
        Symbol("sparse_adam") => GW_SPARSE_ADAM,
        Symbol("sgd") => GW_SGD,
        Symbol("adagrad") => GW_ADAGRAD,
        Symbol("rowwise_adagrad") => GW_ROWWISE_ADAGRAD,
        Symbol("lion") => GW_LION,
        Symbol("muon") => GW_MUON,
    ],
    :gw_finite_check => [
        Symbol("auto") => GW_CHECK_AUTO,
        Symbol("always") => GW_CHECK_ALWAYS,
        Symbol("never") => GW_CHECK_NEVER,
    ],
    :gw_entry_flags => [
        Symbol("needs_gradient") => GW_NEEDS_GRADIENT,
        Symbol("partitioned") => GW_PARTITIONED,
        Symbol("transient") => GW_TRANSIENT,
        Symbol("metadata") => GW_METADATA,
    ],
    :gw_schedule_kind => [
        Symbol("gpipe") => GW_SCHEDULE_GPIPE,
        Symbol("1f1b") => GW_SCHEDULE_1F1B,
        Symbol("interleaved") => GW_SCHEDULE_INTERLEAVED,
        Symbol("zero_bubble") => GW_SCHEDULE_ZERO_BUBBLE,
        Symbol("forward") => GW_SCHEDULE_FORWARD,
    ],
    :gw_action => [
        Symbol("receive_activations") => GW_RECEIVE_ACTIVATIONS,
        Symbol("forward") => GW_FORWARD,
        Symbol("send_activations") => GW_SEND_ACTIVATIONS,
        Symbol("receive_gradients") => GW_RECEIVE_GRADIENTS,
        Symbol("backward") => GW_BACKWARD,
        Symbol("backward_inputs") => GW_BACKWARD_INPUTS,
        Symbol("backward_weights") => GW_BACKWARD_WEIGHTS,
        Symbol("send_gradients") => GW_SEND_GRADIENTS,
    ],
)

"""
    gw_library_info()

What this library is, and what it would use on this machine. The strings are static. It starts as
zeros.

- `size`: set by the caller to the size of this struct
- `version`: such as "0.1.0"
- `isa`: the kernels in use: "scalar", "avx2", "avx512" or "neon"
- `threads`: the threads that a lone rank would use
- `backends`: how many back ends gw_backend_describe() knows
- `settings`: how many variables gw_setting_describe() knows
"""
mutable struct gw_library_info
    size::UInt64
    version::Cstring
    isa::Cstring
    threads::Int32
    backends::Int32
    settings::Int64

    gw_library_info() = new(sizeof(gw_library_info), C_NULL, C_NULL, 0, 0, 0)
end

"""
    gw_backend_info()

Whether a back end works here. It starts as zeros.

- `size`: set by the caller to the size of this struct
- `name`: such as "ucx"; static
- `detail`: Its version, or why it is missing; valid until the thread's next call.
- `available`: 1 or 0
"""
mutable struct gw_backend_info
    size::UInt64
    name::Cstring
    detail::Cstring
    available::Int64

    gw_backend_info() = new(sizeof(gw_backend_info), C_NULL, C_NULL, 0)
end

"""
    gw_setting_info()

An environment variable that the library reads. It starts as zeros.

- `size`: set by the caller to the size of this struct
- `name`: such as "GRADWIRE_TIMEOUT"; static
- `value`: The value in force for a lone rank, such as "600", "off" or "auto". A secret is "hidden".
  Valid until the thread's next call, or a change to the environment.
- `is_set`: 1 if the variable is set and not empty; 0 if the value is the default
"""
mutable struct gw_setting_info
    size::UInt64
    name::Cstring
    value::Cstring
    is_set::Int64

    gw_setting_info() = new(sizeof(gw_setting_info), C_NULL, C_NULL, 0)
end

"""
    gw_context_options()

How to join a job. It starts as zeros.

- `size`: set by gw_context_options_init()
- `rank`: this process's rank, or -1 to read the launcher's variables
- `ranks`: how many ranks the job has, or -1 likewise
- `transport`: default GW_TRANSPORT_AUTO
- `threads`: 0: GRADWIRE_THREADS, else this rank's share of the cores
- `timeout`: seconds to wait for a rank; 0: GRADWIRE_TIMEOUT, else 600
- `job`: names the job on this host; null: from the launcher's variables
- `exchange`: how ranks find each other; null: by the job's name
- `exchange_user`: passed to `exchange`
- `rendezvous`: "host:port" at which rank 0 listens for ranks of other hosts; null:
  GRADWIRE_RENDEZVOUS.
- `secret`: What a rank must know to join at `rendezvous`; null: GRADWIRE_SECRET.
- `network_interface`: Such as "eth0", for data between hosts; null: GRADWIRE_INTERFACE, else it is
  found.
- `heartbeat`: Seconds until another host's silent rank is lost; 0: GRADWIRE_HEARTBEAT, else 30.
"""
mutable struct gw_context_options
    size::UInt64
    rank::Int32
    ranks::Int32
    transport::gw_transport
    threads::Int32
    timeout::Float64
    job::Cstring
    exchange::Address
    exchange_user::Address
    rendezvous::Cstring
    secret::Cstring
    network_interface::Cstring
    heartbeat::Float64

    gw_context_options() = new(sizeof(gw_context_options), 0, 0, 0, 0, 0, C_NULL, C_NULL, C_NULL, C_NULL, C_NULL, C_NULL, 0)
end

"""
    gw_context_info()

What a context chose. It starts as zeros.

- `size`: set by the caller to the size of this struct
- `rank`: this process's rank
- `ranks`: ranks in the job
- `local_rank`: this process's place among the ranks of its host
- `local_ranks`: ranks on this host
- `hosts`: hosts in the job
- `threads`: threads that kernels use
- `timeout`: seconds that a wait for a rank may last
- `transport`: "shm", "ucx" or "shm+ucx"; static
- `isa`: the kernels in use; static
- `cache_bytes`: of all levels of cache, what one core can count on
"""
mutable struct gw_context_info
    size::UInt64
    rank::Int32
    ranks::Int32
    local_rank::Int32
    local_ranks::Int32
    hosts::Int32
    threads::Int32
    timeout::Float64
    transport::Cstring
    isa::Cstring
    cache_bytes::Int64

    gw_context_info() = new(sizeof(gw_context_info), 0, 0, 0, 0, 0, 0, 0, C_NULL, C_NULL, 0)
end

"""
    gw_counters()

Totals since a context was created. It starts as zeros.

- `size`: set by the caller to the size of this struct
- `bytes_sent`: bytes sent to other ranks, or written into their memory
- `bytes_received`: bytes received from other ranks, or read from their memory
- `collectives`: collectives completed
- `skipped_steps`: optimizer steps that were skipped
- `wait_seconds`: spent waiting for other ranks to reach a collective
- `slowest_rank`: the job's rank that most of that time was spent on, or -1
- `slowest_rank_seconds`: how much of it
- `messages_sent`: frames sent to other ranks, not counting NCCL's
- `connections`: ranks that this one has connected to through UCX
- `window_bytes`: memory that is held now to keep slow links full
"""
mutable struct gw_counters
    size::UInt64
    bytes_sent::Int64
    bytes_received::Int64
    collectives::Int64
    skipped_steps::Int64
    wait_seconds::Float64
    slowest_rank::Int64
    slowest_rank_seconds::Float64
    messages_sent::Int64
    connections::Int64
    window_bytes::Int64

    gw_counters() = new(sizeof(gw_counters), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0)
end

"""
    gw_wrap_options()

How to wrap the caller's memory. It starts as zeros.

- `size`: set by gw_wrap_options_init()
- `device`: default GW_DEVICE_CPU
- `device_index`: which device of that kind
- `read_only`: 1: calls that would write to the memory are refused
- `deleter`: called once nothing uses the memory; may be null
- `deleter_user`: passed to `deleter`
"""
mutable struct gw_wrap_options
    size::UInt64
    device::gw_device
    device_index::Int32
    read_only::Int64
    deleter::Address
    deleter_user::Address

    gw_wrap_options() = new(sizeof(gw_wrap_options), 0, 0, 0, C_NULL, C_NULL)
end

"""
    gw_tensor_info()

What a tensor holds. The pointers are valid until it is released or gets new rows. It starts as
zeros.

- `size`: set by the caller to the size of this struct
- `dtype`: the element type
- `layout`: dense or sparse
- `device`: where the memory is
- `device_index`: which device of that kind
- `dimensions`: the length of `shape` and `strides`
- `read_only`: 1 if `data` must not be written
- `shape`: for a sparse tensor, the shape of the whole table
- `strides`: in elements
- `elements`: the product of `shape`
- `data`: the first element; for a sparse tensor, its rows end to end
- `rows`: sparse: how many rows are stored
- `indices`: sparse: the index of each stored row
"""
mutable struct gw_tensor_info
    size::UInt64
    dtype::gw_dtype
    layout::gw_layout
    device::gw_device
    device_index::Int32
    dimensions::Int32
    read_only::Int32
    shape::Ptr{Int64}
    strides::Ptr{Int64}
    elements::Int64
    data::Address
    rows::Int64
    indices::Ptr{Int64}

    gw_tensor_info() = new(sizeof(gw_tensor_info), 0, 0, 0, 0, 0, 0, C_NULL, C_NULL, 0, C_NULL, 0, C_NULL)
end

"""
    gw_reducer_options()

How a reducer works. All ranks must pass the same. It starts as zeros.

- `size`: set by gw_reducer_options_init()
- `bucket_bytes`: dense gradients travel in buckets of about this size; 25 MiB
- `divisor`: default GW_DIVIDE_BY_RANKS
- `require_all`: 1: finishing without one of the gradients is an error; default 0
- `accumulate_in_16_bits`: 1: dense 16-bit gradients add up in their own type, and not in float32;
  default 0.
"""
mutable struct gw_reducer_options
    size::UInt64
    bucket_bytes::Int64
    divisor::gw_divisor
    require_all::Int32
    accumulate_in_16_bits::Int64

    gw_reducer_options() = new(sizeof(gw_reducer_options), 0, 0, 0, 0)
end

"""
    gw_sharding_options()

Where sharded weights lie. All ranks must pass the same, but for `device_index`. It starts as zeros.

- `size`: set by gw_sharding_options_init()
- `device`: where gathered weights are; default GW_DEVICE_CPU
- `device_index`: which device of that kind
- `ranks`: Each so many consecutive ranks hold one copy; may be GW_EACH_HOST; default 0: all.
- `offload`: 1: shards of weights and gradients stay on the host, which updates them; default 0.
"""
mutable struct gw_sharding_options
    size::UInt64
    device::gw_device
    device_index::Int32
    ranks::Int32
    offload::Int32

    gw_sharding_options() = new(sizeof(gw_sharding_options), 0, 0, 0, 0)
end

"""
    gw_sharding_info()

How a sharding turned out. It starts as zeros.

- `size`: set by the caller to the size of this struct
- `ranks`: how many ranks hold one copy
- `is_single_copy`: 1: they map it, so all weights can be read at any time
"""
mutable struct gw_sharding_info
    size::UInt64
    ranks::Int32
    is_single_copy::Int32

    gw_sharding_info() = new(sizeof(gw_sharding_info), 0, 0)
end

"""
    gw_lookup_options()

How to look ids up. The fields follow torch's embedding and embedding_bag. It starts as zeros.

- `size`: set by gw_lookup_options_init()
- `pooling`: default GW_POOL_NONE
- `include_last_offset`: 1: the last offset ends the last bag; default 0
- `padding_index`: This id gets no gradient, and a bag leaves it out; default -1: none.
- `max_norm`: Rows with a larger norm are first scaled down to this, for good; default 0: never.
- `norm_type`: the p of that norm, which may be infinity; default 2
- `is_training`: 1: it belongs to a training step, which its failure ends on all ranks; default 0.
- `trains_sample_weights`: 1: the gradient of the sample weights will be asked for; default 0.
"""
mutable struct gw_lookup_options
    size::UInt64
    pooling::gw_pooling
    include_last_offset::Int32
    padding_index::Int64
    max_norm::Float64
    norm_type::Float64
    is_training::Int32
    trains_sample_weights::Int32

    gw_lookup_options() = new(sizeof(gw_lookup_options), 0, 0, 0, 0, 0, 0, 0)
end

"""
    gw_rule_options()

The rule and hyperparameters of a parameter group. Setting one that the rule lacks is refused. It
starts as zeros.

- `size`: set by gw_rule_options_init()
- `rule`: the formula
- `maximize`: 1: step up the gradient; default 0
- `learning_rate`: default 0.001; Adagrad 0.01; Lion 0.0001
- `beta1`: Adam and Lion; default 0.9
- `beta2`: Adam 0.999; Lion 0.99
- `epsilon`: Adam 1e-8; Adagrad 1e-10; Muon 1e-7
- `weight_decay`: AdamW 0.01; Muon 0.1; else 0
- `momentum`: SGD 0; Muon 0.95
- `dampening`: SGD; default 0
- `learning_rate_decay`: Adagrad; default 0
- `initial_accumulator`: Adagrad; default 0
- `nesterov`: SGD 0; Muon 1
- `amsgrad`: Adam and AdamW; default 0
- `state_bits`: Adam, SGD and Lion: 8 keeps moments and masters in a byte each, but for small
  tensors and float64. It cannot change later. Default 32, which 0 means too.
- `ns_a`: Muon: a round maps singular value s to a s + b s^3 + c s^5; 3.4445
- `ns_b`: Muon; default -4.775
- `ns_c`: Muon; default 2.0315
- `ns_steps`: Muon: rounds of the Newton-Schulz iteration; default 5
- `match_rms_adamw`: Muon: 1 sizes the update as AdamW's, and 0, the default, by sqrt(max(1, rows /
  columns)).
- `matrix_dimensions`: Muon: a tensor is a stack of matrices, each of this many of its last
  dimensions. The first of those counts the rows. Default 0: two of three, as for experts, and else
  all, as for filters.
- `transposed`: Muon: 1 if a matrix of two dimensions is [inputs, outputs], so its rows come second.
"""
mutable struct gw_rule_options
    size::UInt64
    rule::gw_rule
    maximize::Int32
    learning_rate::Float64
    beta1::Float64
    beta2::Float64
    epsilon::Float64
    weight_decay::Float64
    momentum::Float64
    dampening::Float64
    learning_rate_decay::Float64
    initial_accumulator::Float64
    nesterov::Int32
    amsgrad::Int32
    state_bits::Int64
    ns_a::Float64
    ns_b::Float64
    ns_c::Float64
    ns_steps::Int32
    match_rms_adamw::Int32
    matrix_dimensions::Int32
    transposed::Int32

    gw_rule_options() = new(sizeof(gw_rule_options), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0)
end

"""
    gw_optimizer_options()

What applies to a whole step. All ranks must pass the same. It starts as zeros.

- `size`: set by gw_optimizer_options_init()
- `max_gradient_norm`: clip all gradients together to this L2 norm; default 0: never
- `loss_scale`: gradients are divided by this; default 1
- `growth_factor`: of a dynamic loss scale; default 2
- `backoff_factor`: of a dynamic loss scale, after a skipped step; default 0.5
- `growth_interval`: steps without a skip before it grows; default 2000
- `dynamic_loss_scale`: 1: `loss_scale` is only the first; default 0
- `finite_check`: default GW_CHECK_AUTO
- `max_skips`: this many skips in a row are GW_ERROR_DIVERGED; default 100; 0: never
- `shard`: 1: each rank keeps state for its slice only, and the optimizer takes over the reduction
  of its parameters from the list's reducer, so that no rank has their whole average. Adding a group
  is then collective. Weights from gw_tensor_create_shared() are all-gathered with no copy.
- `offload`: 1: the weights are on a device, but masters and moments stay on the host; default 0.
- `stages`: Ranks that hold the other parts of the model and share one norm and skip; may be null.
- `min_loss_scale`: A dynamic loss scale backs off no further than this; default 0, which means 1.
"""
mutable struct gw_optimizer_options
    size::UInt64
    max_gradient_norm::Float64
    loss_scale::Float64
    growth_factor::Float64
    backoff_factor::Float64
    growth_interval::Int32
    dynamic_loss_scale::Int32
    finite_check::gw_finite_check
    max_skips::Int32
    shard::Int32
    offload::Int32
    stages::Address
    min_loss_scale::Float64

    gw_optimizer_options() = new(sizeof(gw_optimizer_options), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, C_NULL, 0)
end

"""
    gw_step_report()

What the last step did. It starts as zeros.

- `size`: set by the caller to the size of this struct
- `skipped`: 1 if it changed nothing
- `non_finite`: the first parameter of this list with such a gradient, or -1
- `gradient_norm`: unscaled and before clipping; NaN if it was not computed
- `loss_scale`: what to multiply the next loss by
- `steps_since_growth`: steps since the loss scale last changed
- `skips_in_a_row`: skipped steps since the last one applied
"""
mutable struct gw_step_report
    size::UInt64
    skipped::Int32
    non_finite::Int32
    gradient_norm::Float64
    loss_scale::Float64
    steps_since_growth::Int32
    skips_in_a_row::Int32

    gw_step_report() = new(sizeof(gw_step_report), 0, 0, 0, 0, 0, 0)
end

"""
    gw_checkpoint_reader_info()

What a saved checkpoint has, beside its tensors. It starts as zeros.

- `size`: set by the caller to the size of this struct
- `version`: of its format; 0 for plain safetensors files
- `files`: that hold data
- `bytes`: in those
- `values`: how many
"""
mutable struct gw_checkpoint_reader_info
    size::UInt64
    version::Int64
    files::Int64
    bytes::Int64
    values::Int64

    gw_checkpoint_reader_info() = new(sizeof(gw_checkpoint_reader_info), 0, 0, 0, 0)
end

"""
    gw_export_options()

How weights are exported. It starts as zeros.

- `size`: set by gw_export_options_init()
- `max_file_bytes`: more is split into files with an index; default 5 GB
- `dtype`: the gw_dtype for floating tensors; default 0: each one's own
"""
mutable struct gw_export_options
    size::UInt64
    max_file_bytes::Int64
    dtype::Int64

    gw_export_options() = new(sizeof(gw_export_options), 0, 0)
end

"""
    gw_saved_tensor()

A tensor of a saved checkpoint. The pointers are valid until the reader is released. It starts as
zeros.

- `size`: set by the caller to the size of this struct
- `key`: its prefix and name
- `dtype`: the element type
- `dimensions`: the length of `shape`
- `shape`: of the whole tensor, even if it was saved in slices
- `is_state`: 1 if it is an optimizer's state array
"""
mutable struct gw_saved_tensor
    size::UInt64
    key::Cstring
    dtype::gw_dtype
    dimensions::Int32
    shape::Ptr{Int64}
    is_state::Int64

    gw_saved_tensor() = new(sizeof(gw_saved_tensor), C_NULL, 0, 0, C_NULL, 0)
end

"""
    gw_channel_options()

How a channel works. It starts as zeros.

- `size`: set by gw_channel_options_init()
- `max_message_bytes`: a larger message is refused on arrival; default 16 GiB
- `partition`: this stage's tensor-parallel ranks; may be null
- `device_index`: the GPU on which tensors from a GPU arrive; -1: the current one
"""
mutable struct gw_channel_options
    size::UInt64
    max_message_bytes::Int64
    partition::Address
    device_index::Int64

    gw_channel_options() = new(sizeof(gw_channel_options), 0, C_NULL, 0)
end

"""
    gw_instruction()

One instruction. Stage s runs on rank s modulo the ranks; each pair of stages needs a channel. It
starts as zeros.

- `size`: set by the caller to the size of this struct
- `action`: what to do
- `stage`: for which of this rank's stages
- `microbatch`: on which micro-batch
- `peer`: the rank at the other end of a send or receive, else -1
"""
mutable struct gw_instruction
    size::UInt64
    action::gw_action
    stage::Int32
    microbatch::Int32
    peer::Int32

    gw_instruction() = new(sizeof(gw_instruction), 0, 0, 0, 0)
end

"""
    gw_status_name(status)

The name of a status, such as "GW_ERROR_TIMEOUT". The string is static. Thread safe.
"""
gw_status_name(status) =
    @call gw_status_name(status::gw_status)::Cstring

"""
    gw_last_error()

The message of this thread's last failed call, valid until its next call. Thread safe.
"""
gw_last_error() =
    @call gw_last_error()::Cstring

"""
    gw_retain(handle)

Adds a reference to a handle of any kind. Thread safe.
"""
gw_retain(handle) =
    @call gw_retain(handle::Address)::gw_status

"""
    gw_release(handle)

Drops a reference to a handle of any kind. Never waits for another rank, but for the flush that an
accumulator has in flight. Thread safe: a reducer or optimizer whose list is in use on another
thread is destroyed when that call returns.
"""
gw_release(handle) =
    @call gw_release(handle::Address)::gw_status

"""
    gw_version()

The library's version, as major * 10000 + minor * 100 + patch. Thread safe.
"""
gw_version() =
    @call gw_version()::Int32

"""
    gw_library_describe(info)

Describes the library. Thread safe.
"""
gw_library_describe(info) =
    @call gw_library_describe(info::Ref{gw_library_info})::gw_status

"""
    gw_backend_describe(index, info)

Describes back end `index`, loading it to find out. Thread safe.
"""
gw_backend_describe(index, info) =
    @call gw_backend_describe(index::Int32, info::Ref{gw_backend_info})::gw_status

"""
    gw_setting_describe(index, info)

Describes setting `index`. A wrong value is GW_ERROR_ARGUMENT, with its name. Thread safe.
"""
gw_setting_describe(index, info) =
    @call gw_setting_describe(index::Int32, info::Ref{gw_setting_info})::gw_status

"""
    gw_set_parallel_for(parallel_for, user)

Runs the kernels of the calling thread's later calls on threads that the program already has, such
as OpenMP's, which would otherwise spin on the cores that the library's threads need. Results keep
their bits. Null undoes it, and a child of fork() starts without it. Thread safe.
"""
gw_set_parallel_for(parallel_for, user) =
    @call gw_set_parallel_for(parallel_for::Address, user::Address)::gw_status

"""
    gw_context_options_init(options, size)

Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe.
"""
gw_context_options_init(options, size) =
    @call gw_context_options_init(options::Ref{gw_context_options}, size::UInt64)::gw_status

"""
    gw_context_create(options, context)

Joins the job that gradwire run, torchrun, mpirun or srun started, or the one that `options`
describes. A lone process is a job of one rank. Collective.
"""
gw_context_create(options, context) =
    @call gw_context_create(options::Ref{gw_context_options}, context::Ptr{Address})::gw_status

"""
    gw_context_describe(context, info)

Describes a context. Thread safe.
"""
gw_context_describe(context, info) =
    @call gw_context_describe(context::Address, info::Ref{gw_context_info})::gw_status

"""
    gw_context_counters(context, counters)

Reads a context's counters. Thread safe.
"""
gw_context_counters(context, counters) =
    @call gw_context_counters(context::Address, counters::Ref{gw_counters})::gw_status

"""
    gw_context_world(context, group)

The group of all ranks. Thread safe.
"""
gw_context_world(context, group) =
    @call gw_context_world(context::Address, group::Ptr{Address})::gw_status

"""
    gw_context_close(context)

Closes the group of all ranks, as gw_group_close() does. Optional. Collective.
"""
gw_context_close(context) =
    @call gw_context_close(context::Address)::gw_status

"""
    gw_context_abort(context, reason)

Aborts every group of the context, as gw_group_abort() does. Thread safe.
"""
gw_context_abort(context, reason) =
    @call gw_context_abort(context::Address, reason::Cstring)::gw_status

"""
    gw_group_rank(group, rank)

This process's rank in the group. Thread safe.
"""
gw_group_rank(group, rank) =
    @call gw_group_rank(group::Address, rank::Ptr{Int32})::gw_status

"""
    gw_group_size(group, ranks)

How many ranks the group has. Thread safe.
"""
gw_group_size(group, ranks) =
    @call gw_group_size(group::Address, ranks::Ptr{Int32})::gw_status

"""
    gw_group_job_rank(group, rank, job_rank)

Which rank of the job the group's rank `rank` is. Thread safe.
"""
gw_group_job_rank(group, rank, job_rank) =
    @call gw_group_job_rank(group::Address, rank::Int32, job_rank::Ptr{Int32})::gw_status

"""
    gw_group_split(group, color, key, part)

Makes a group of the ranks that pass the same `color`, ordered by `key` and then by rank. A rank
that passes a negative color joins none and gets null. Collective.
"""
gw_group_split(group, color, key, part) =
    @call gw_group_split(group::Address, color::Int32, key::Int32, part::Ptr{Address})::gw_status

"""
    gw_group_grid(group, depth, pipeline, replicas)

Splits `group` into a grid: rank r has place r % `depth` in its pipeline, and its replicas are the
ranks with that place. Collective.
"""
gw_group_grid(group, depth, pipeline, replicas) =
    @call gw_group_grid(group::Address, depth::Int32, pipeline::Ptr{Address}, replicas::Ptr{Address})::gw_status

"""
    gw_group_shrink(group, survivors)

Makes a group of the ranks of `group` that are still there, in their old order. `group` may have
failed; if not, its pending work fails, and it takes no more. Collective over the survivors, who all
get the same ranks or an error. A rank that does not call within the timeout is left out. Survivors
that do not outnumber the ranks which may only be out of reach get GW_ERROR_PEER; in a tie the side
with the lowest rank goes on.
"""
gw_group_shrink(group, survivors) =
    @call gw_group_shrink(group::Address, survivors::Ptr{Address})::gw_status

"""
    gw_group_close(group)

Waits until all ranks have finished their work in the group, then refuses more. Collective.
"""
gw_group_close(group) =
    @call gw_group_close(group::Address)::gw_status

"""
    gw_group_abort(group, reason)

Fails the group's pending and later work, its reducers' included, on every rank, with
GW_ERROR_ABORTED and `reason`. Thread safe.
"""
gw_group_abort(group, reason) =
    @call gw_group_abort(group::Address, reason::Cstring)::gw_status

"""
    gw_tensor_create(dtype, dimensions, shape, tensor)

Allocates a dense row-major tensor of zeros. Thread safe.
"""
gw_tensor_create(dtype, dimensions, shape, tensor) =
    @call gw_tensor_create(dtype::gw_dtype, dimensions::Int32, shape::Ptr{Int64}, tensor::Ptr{Address})::gw_status

"""
    gw_tensor_create_shared(context, dtype, dimensions, shape, tensor)

Like gw_tensor_create(), in memory that the ranks of this host can map. When every rank passes such
a tensor to a reduction, they sum it in place with no copy. Thread safe.
"""
gw_tensor_create_shared(context, dtype, dimensions, shape, tensor) =
    @call gw_tensor_create_shared(context::Address, dtype::gw_dtype, dimensions::Int32, shape::Ptr{Int64}, tensor::Ptr{Address})::gw_status

"""
    gw_tensor_create_sparse(dtype, dimensions, shape, tensor)

Makes a sparse tensor for a table of this shape, with no rows yet. Thread safe.
"""
gw_tensor_create_sparse(dtype, dimensions, shape, tensor) =
    @call gw_tensor_create_sparse(dtype::gw_dtype, dimensions::Int32, shape::Ptr{Int64}, tensor::Ptr{Address})::gw_status

"""
    gw_tensor_create_on(device, device_index, layout, dtype, dimensions, shape, tensor)

Like gw_tensor_create() or gw_tensor_create_sparse(), on any device. Thread safe.
"""
gw_tensor_create_on(device, device_index, layout, dtype, dimensions, shape, tensor) =
    @call gw_tensor_create_on(device::gw_device, device_index::Int32, layout::gw_layout, dtype::gw_dtype, dimensions::Int32, shape::Ptr{Int64}, tensor::Ptr{Address})::gw_status

"""
    gw_tensor_copy(source, target, stream)

Copies between dense tensors of one type, shape and strides, with no gaps, wherever each lies.
Returns when the copy is done. Between two GPUs, `stream` is the target's.
"""
gw_tensor_copy(source, target, stream) =
    @call gw_tensor_copy(source::Address, target::Address, stream::gw_stream)::gw_status

"""
    gw_tensor_accumulate(context, term, sum, master, stream)

Adds `term` to the 16-bit `sum` without losing what rounding would: `master` keeps the sum in
float32. Where it does not round to `sum`, that replaces it. All three are dense, with no gaps, and
have one place, shape and strides. On a device the work is only queued.
"""
gw_tensor_accumulate(context, term, sum, master, stream) =
    @call gw_tensor_accumulate(context::Address, term::Address, sum::Address, master::Address, stream::gw_stream)::gw_status

"""
    gw_wrap_options_init(options, size)

Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe.
"""
gw_wrap_options_init(options, size) =
    @call gw_wrap_options_init(options::Ref{gw_wrap_options}, size::UInt64)::gw_status

"""
    gw_tensor_wrap(data, dtype, dimensions, shape, strides, options, tensor)

Makes a dense tensor over the caller's memory, with no copy. `strides` are in elements; null means
row-major. `data` may be null only if there are no elements. Thread safe.
"""
gw_tensor_wrap(data, dtype, dimensions, shape, strides, options, tensor) =
    @call gw_tensor_wrap(data::Address, dtype::gw_dtype, dimensions::Int32, shape::Ptr{Int64}, strides::Ptr{Int64}, options::Ref{gw_wrap_options}, tensor::Ptr{Address})::gw_status

"""
    gw_tensor_wrap_rows(tensor, rows, indices, values)

Points a sparse tensor at the caller's rows, with no copy. Rows may repeat and come in any order.
Gradwire never writes to these buffers; they must outlive their use.
"""
gw_tensor_wrap_rows(tensor, rows, indices, values) =
    @call gw_tensor_wrap_rows(tensor::Address, rows::Int64, indices::Ptr{Int64}, values::Address)::gw_status

"""
    gw_tensor_set_rows(tensor, indices, values)

Like gw_tensor_wrap_rows(), from contiguous tensors whose memory the sparse tensor keeps alive:
`indices` is int64 [rows] and `values` is [rows, ...].
"""
gw_tensor_set_rows(tensor, indices, values) =
    @call gw_tensor_set_rows(tensor::Address, indices::Address, values::Address)::gw_status

"""
    gw_tensor_get_rows(tensor, indices, values)

Dense views of a sparse tensor's rows. They stay as they are when it gets new rows.
"""
gw_tensor_get_rows(tensor, indices, values) =
    @call gw_tensor_get_rows(tensor::Address, indices::Ptr{Address}, values::Ptr{Address})::gw_status

"""
    gw_tensor_describe(tensor, info)

Describes a tensor.
"""
gw_tensor_describe(tensor, info) =
    @call gw_tensor_describe(tensor::Address, info::Ref{gw_tensor_info})::gw_status

"""
    gw_tensor_from_dlpack(managed, kind, tensor)

Makes a tensor over a DLPack one, with no copy. On success it owns `managed`. Thread safe.
"""
gw_tensor_from_dlpack(managed, kind, tensor) =
    @call gw_tensor_from_dlpack(managed::Address, kind::gw_dlpack, tensor::Ptr{Address})::gw_status

"""
    gw_tensor_to_dlpack(tensor, kind, managed)

Exports a dense tensor with no copy. The memory lives until the export's deleter is called.
"""
gw_tensor_to_dlpack(tensor, kind, managed) =
    @call gw_tensor_to_dlpack(tensor::Address, kind::gw_dlpack, managed::Ptr{Address})::gw_status

"""
    gw_request_wait(request, timeout)

Waits up to `timeout` seconds and returns the work's status, or GW_PENDING if it is not done. Zero
polls. Until it is done the work's memory must be left alone: releasing a request does not cancel
it. Thread safe.
"""
gw_request_wait(request, timeout) =
    @call gw_request_wait(request::Address, timeout::Float64)::gw_status

"""
    gw_request_wait_stream(request, stream)

Makes later work in `stream` wait for the request, and returns once the request's own work is in its
device's streams. Work on host memory, and any with GW_STREAM_NONE, is waited for to its end. The
request may then be released, and keeps its tensors for as long as the device needs them. A failure
on the device frees the stream, fills the results with 0xff bytes, which are NaN, and is reported by
the group's next call. Thread safe.
"""
gw_request_wait_stream(request, stream) =
    @call gw_request_wait_stream(request::Address, stream::gw_stream)::gw_status

"""
    gw_tensor_ready(tensor, request)

A request that completes once the tensor's device has run the optimizer steps that are queued so
far, and all that its default stream holds. For host memory it is complete already.
"""
gw_tensor_ready(tensor, request) =
    @call gw_tensor_ready(tensor::Address, request::Ptr{Address})::gw_status

"""
    gw_set_interrupt(interrupt, user)

Sets the calling thread's interrupt callback, or with null removes it. Thread safe.
"""
gw_set_interrupt(interrupt, user) =
    @call gw_set_interrupt(interrupt::Address, user::Address)::gw_status

"""
    gw_set_call_name(name)

For a library that is built on Gradwire: names the call that its user has made on this thread, such
as "optimizer.step()". Timeouts, mismatches and notices of a stall, on any rank, give that name to
the work that the thread starts from now on. Ranks need not agree on it. It has up to 31 bytes and
is copied. Null or "" removes it. Thread safe.
"""
gw_set_call_name(name) =
    @call gw_set_call_name(name::Cstring)::gw_status

"""
    gw_all_reduce(group, tensor, reduction, stream, request)

Combines `tensor` across ranks, in place; all ranks end with the same bits. A sparse tensor takes
GW_SUM or GW_MEAN and gets new storage, with each touched row once, in ascending order. Collective.
"""
gw_all_reduce(group, tensor, reduction, stream, request) =
    @call gw_all_reduce(group::Address, tensor::Address, reduction::gw_reduction, stream::gw_stream, request::Ptr{Address})::gw_status

"""
    gw_reduce_scatter(group, input, output, reduction, ranks, counts, stream, request)

Combines `input` across ranks and leaves part r of the result in rank r's `output`, which may be
that part of `input`. Collective.
"""
gw_reduce_scatter(group, input, output, reduction, ranks, counts, stream, request) =
    @call gw_reduce_scatter(group::Address, input::Address, output::Address, reduction::gw_reduction, ranks::Int32, counts::Ptr{Int64}, stream::gw_stream, request::Ptr{Address})::gw_status

"""
    gw_all_gather(group, input, output, ranks, counts, stream, request)

Joins every rank's `input` in `output`, in rank order. `input` may be this rank's part of `output`.
Collective.
"""
gw_all_gather(group, input, output, ranks, counts, stream, request) =
    @call gw_all_gather(group::Address, input::Address, output::Address, ranks::Int32, counts::Ptr{Int64}, stream::gw_stream, request::Ptr{Address})::gw_status

"""
    gw_all_to_all(group, input, output, ranks, input_counts, output_counts, stream, request)

Sends part r of `input` to rank r, and puts what rank r sent in part r of `output`. Collective.
"""
gw_all_to_all(group, input, output, ranks, input_counts, output_counts, stream, request) =
    @call gw_all_to_all(group::Address, input::Address, output::Address, ranks::Int32, input_counts::Ptr{Int64}, output_counts::Ptr{Int64}, stream::gw_stream, request::Ptr{Address})::gw_status

"""
    gw_broadcast(group, tensor, root, stream, request)

Copies rank `root`'s `tensor` to every other rank's. Collective.
"""
gw_broadcast(group, tensor, root, stream, request) =
    @call gw_broadcast(group::Address, tensor::Address, root::Int32, stream::gw_stream, request::Ptr{Address})::gw_status

"""
    gw_barrier(group, request)

Completes once every rank has started it. Collective.
"""
gw_barrier(group, request) =
    @call gw_barrier(group::Address, request::Ptr{Address})::gw_status

"""
    gw_named_barrier(group, name, flags, request)

A barrier at the start of a collective call of the caller's own, such as a framework's save. Ranks
that give another `name`, of up to 31 bytes, get GW_ERROR_MISMATCH, which quotes both. `flags` is a
small int64 tensor on the host, which gets the largest of all ranks' values. Collective.
"""
gw_named_barrier(group, name, flags, request) =
    @call gw_named_barrier(group::Address, name::Cstring, flags::Address, request::Ptr{Address})::gw_status

"""
    gw_parameters_create(group, parameters)

Makes an empty list for a model that every rank of `group` holds a copy of.
"""
gw_parameters_create(group, parameters) =
    @call gw_parameters_create(group::Address, parameters::Ptr{Address})::gw_status

"""
    gw_parameters_add(parameters, name, weights, gradient_layout, index)

Adds a parameter under a unique name. `weights` is a dense floating-point tensor with no gaps or
overlaps; its dimensions may be stored in any order. `gradient_layout` is that of its gradients.
"""
gw_parameters_add(parameters, name, weights, gradient_layout, index) =
    @call gw_parameters_add(parameters::Address, name::Cstring, weights::Address, gradient_layout::gw_layout, index::Ptr{Int32})::gw_status

"""
    gw_parameters_add_local(parameters, name, weights, gradient_layout, index)

Like gw_parameters_add(), for a parameter that is each rank's own, such as an expert: the ranks'
names and shapes may differ. It is never broadcast, reduced or sharded, and every rank's counts in a
gradient norm.
"""
gw_parameters_add_local(parameters, name, weights, gradient_layout, index) =
    @call gw_parameters_add_local(parameters::Address, name::Cstring, weights::Address, gradient_layout::gw_layout, index::Ptr{Int32})::gw_status

"""
    gw_parameters_set_wire_dtype(parameters, dtype)

With GW_BFLOAT16, dense float32 gradients cross between hosts in that type. They are still summed in
float32, and all ranks get the same bits. Call it before the first commit, on all ranks alike.
"""
gw_parameters_set_wire_dtype(parameters, dtype) =
    @call gw_parameters_set_wire_dtype(parameters::Address, dtype::gw_dtype)::gw_status

"""
    gw_parameters_commit(parameters)

Checks that all ranks added the same names, shapes, types and layouts, and makes those parameters
usable. More may be added and committed later. Collective.
"""
gw_parameters_commit(parameters) =
    @call gw_parameters_commit(parameters::Address)::gw_status

"""
    gw_parameters_count(parameters, count)

How many parameters have been added.
"""
gw_parameters_count(parameters, count) =
    @call gw_parameters_count(parameters::Address, count::Ptr{Int32})::gw_status

"""
    gw_parameters_find(parameters, name, index)

The index of the parameter with this name.
"""
gw_parameters_find(parameters, name, index) =
    @call gw_parameters_find(parameters::Address, name::Cstring, index::Ptr{Int32})::gw_status

"""
    gw_parameters_broadcast(parameters, root, stream, request)

Copies rank `root`'s weights to every other rank. Collective.
"""
gw_parameters_broadcast(parameters, root, stream, request) =
    @call gw_parameters_broadcast(parameters::Address, root::Int32, stream::gw_stream, request::Ptr{Address})::gw_status

"""
    gw_parameters_set_gradients(parameters, count, indices, gradients)

Sets the gradients that optimizers read, until they are set again; a null entry means none. A dense
gradient has its weights' type, shape and strides. They count as GW_REPLICATED, on the caller's
word. It is refused for parameters that a reducer averages.
"""
gw_parameters_set_gradients(parameters, count, indices, gradients) =
    @call gw_parameters_set_gradients(parameters::Address, count::Int32, indices::Ptr{Int32}, gradients::Ptr{Address})::gw_status

"""
    gw_parameters_bind(parameters, count, indices, weights, gradients)

Sets weights, dense gradients or both by address, for frameworks that move them between steps. Each
address is of memory laid out as the parameter's weights, which the caller keeps alive. A null array
leaves that side as it is; a null entry in `gradients` means none.
"""
gw_parameters_bind(parameters, count, indices, weights, gradients) =
    @call gw_parameters_bind(parameters::Address, count::Int32, indices::Ptr{Int32}, weights::Ptr{Address}, gradients::Ptr{Address})::gw_status

"""
    gw_parameters_place_gradients(parameters, count, indices, gradients, addresses, placement)

Sets gradients together with their placement, for a framework that keeps track of it, whether or not
a reducer averages them. Each is its entry of `gradients`, else a dense one at its entry of
`addresses`, else none. A step on a GPU need not wait to hear of other ranks' replicated ones.
"""
gw_parameters_place_gradients(parameters, count, indices, gradients, addresses, placement) =
    @call gw_parameters_place_gradients(parameters::Address, count::Int32, indices::Ptr{Int32}, gradients::Ptr{Address}, addresses::Ptr{Address}, placement::gw_placement)::gw_status

"""
    gw_parameters_checksums(parameters, count, indices, sample, stream, weights, gradients)

Checksums of weights and of gradients, for ranks to compare. They are 0 for a local parameter, for
fully sharded weights, and for a gradient that is absent or sharded. If `sample` is 0, everything is
read, and a device is waited for. Otherwise it is about 1 part in 512 of a large model's host
memory, and none of a device's: any 512 samples in a row cover all of it, or 16 MiB of a larger
sparse table. With null `gradients`, none is read.
"""
gw_parameters_checksums(parameters, count, indices, sample, stream, weights, gradients) =
    @call gw_parameters_checksums(parameters::Address, count::Int32, indices::Ptr{Int32}, sample::UInt64, stream::gw_stream, weights::Ptr{UInt64}, gradients::Ptr{UInt64})::gw_status

"""
    gw_parameters_gradient(parameters, index, gradient)

A parameter's gradient as optimizers will see it, or null if it has none.
"""
gw_parameters_gradient(parameters, index, gradient) =
    @call gw_parameters_gradient(parameters::Address, index::Int32, gradient::Ptr{Address})::gw_status

"""
    gw_parameters_tie(parameters, index, holders)

Says that each rank of `holders`, one in each of several pipeline stages, has a copy of this
parameter. Only the copy of its rank 0 counts in a gradient norm.
"""
gw_parameters_tie(parameters, index, holders) =
    @call gw_parameters_tie(parameters::Address, index::Int32, holders::Address)::gw_status

"""
    gw_parameters_sum_tied(parameters, stream)

Replaces the gradient of each tied parameter with its sum over the holders. Call it once a step,
after any reducer has finished. Collective over each group of holders.
"""
gw_parameters_sum_tied(parameters, stream) =
    @call gw_parameters_sum_tied(parameters::Address, stream::gw_stream)::gw_status

"""
    gw_reducer_options_init(options, size)

Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe.
"""
gw_reducer_options_init(options, size) =
    @call gw_reducer_options_init(options::Ref{gw_reducer_options}, size::UInt64)::gw_status

"""
    gw_reducer_create(parameters, options, reducer)

Makes the reducer of the parameters committed so far, but for local ones. Buckets start from the
last parameter, the order in which a backward pass reaches them. Collective.
"""
gw_reducer_create(parameters, options, reducer) =
    @call gw_reducer_create(parameters::Address, options::Ref{gw_reducer_options}, reducer::Ptr{Address})::gw_status

"""
    gw_reducer_create_for(parameters, options, count, indices, reducer)

Like gw_reducer_create(), for some parameters, in the order of the forward pass. The others, such as
frozen ones, take no room in its buckets. Collective.
"""
gw_reducer_create_for(parameters, options, count, indices, reducer) =
    @call gw_reducer_create_for(parameters::Address, options::Ref{gw_reducer_options}, count::Int32, indices::Ptr{Int32}, reducer::Ptr{Address})::gw_status

"""
    gw_reducer_buffer(reducer, index, buffer)

A dense parameter's place in its bucket. A gradient computed here is never copied.
"""
gw_reducer_buffer(reducer, index, buffer) =
    @call gw_reducer_buffer(reducer::Address, index::Int32, buffer::Ptr{Address})::gw_status

"""
    gw_reducer_accumulate(reducer, count, indices, gradients, stream)

Adds gradients to the window's sums and sends nothing. Their memory may be reused at once; on a
device, by later work in `stream`.
"""
gw_reducer_accumulate(reducer, count, indices, gradients, stream) =
    @call gw_reducer_accumulate(reducer::Address, count::Int32, indices::Ptr{Int32}, gradients::Ptr{Address}, stream::gw_stream)::gw_status

"""
    gw_reducer_submit(reducer, count, indices, gradients, stream)

Adds the window's last gradients of these parameters, in any order, and starts each bucket that is
now complete. Leave them alone until the window has finished: then each holds the average.
"""
gw_reducer_submit(reducer, count, indices, gradients, stream) =
    @call gw_reducer_submit(reducer::Address, count::Int32, indices::Ptr{Int32}, gradients::Ptr{Address}, stream::gw_stream)::gw_status

"""
    gw_reducer_expect(reducer, count, indices, is_last, stream)

Says that these parameters' buffers are expected to hold the window's final sums, and with `is_last`
that no others are. It only saves time: through NCCL, buckets for a sharded optimizer then start,
and leave their buffers as they are. The gradients must still be given before the window ends. Name
one again whenever its buffer changes: it is then reduced anew. If one rank passes `is_last`, all
should do so before they wait for a whole device or for each other.
"""
gw_reducer_expect(reducer, count, indices, is_last, stream) =
    @call gw_reducer_expect(reducer::Address, count::Int32, indices::Ptr{Int32}, is_last::Int32, stream::gw_stream)::gw_status

"""
    gw_reducer_finish(reducer, stream, request)

Ends the window. When this completes, the list's gradients are the averages. Collective.
"""
gw_reducer_finish(reducer, stream, request) =
    @call gw_reducer_finish(reducer::Address, stream::gw_stream, request::Ptr{Address})::gw_status

"""
    gw_reducer_join(reducer, stream, request)

Takes the place of a whole window on a rank that has run out of data. While gw_reducer_active() then
gives more than 0, step the optimizers and join again: weights and optimizer state stay the same on
all ranks. Collective.
"""
gw_reducer_join(reducer, stream, request) =
    @call gw_reducer_join(reducer::Address, stream::gw_stream, request::Ptr{Address})::gw_status

"""
    gw_reducer_active(reducer, ranks)

How many ranks had data in the last finished window.
"""
gw_reducer_active(reducer, ranks) =
    @call gw_reducer_active(reducer::Address, ranks::Ptr{Int32})::gw_status

"""
    gw_reducer_used(reducer, count, used)

For each of the first `count` parameters, 1 if any rank gave it a gradient in that window.
"""
gw_reducer_used(reducer, count, used) =
    @call gw_reducer_used(reducer::Address, count::Int32, used::Ptr{UInt8})::gw_status

"""
    gw_reducer_clear(reducer)

Forgets what has been accumulated. Refused once a bucket of the window has started.
"""
gw_reducer_clear(reducer) =
    @call gw_reducer_clear(reducer::Address)::gw_status

"""
    gw_sharding_options_init(options, size)

Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe.
"""
gw_sharding_options_init(options, size) =
    @call gw_sharding_options_init(options::Ref{gw_sharding_options}, size::UInt64)::gw_status

"""
    gw_sharding_create(group, options, sharding)

Makes a sharding with no units yet. Collective.
"""
gw_sharding_create(group, options, sharding) =
    @call gw_sharding_create(group::Address, options::Ref{gw_sharding_options}, sharding::Ptr{Address})::gw_status

"""
    gw_sharding_describe(sharding, info)

Describes a sharding.
"""
gw_sharding_describe(sharding, info) =
    @call gw_sharding_describe(sharding::Address, info::Ref{gw_sharding_info})::gw_status

"""
    gw_sharding_add_unit(sharding, name, unit)

Starts a unit. Errors call it `name`. Units are numbered from 0.
"""
gw_sharding_add_unit(sharding, name, unit) =
    @call gw_sharding_add_unit(sharding::Address, name::Cstring, unit::Ptr{Int32})::gw_status

"""
    gw_sharding_add_tensor(sharding, dtype, dimensions, shape, strides, tensor)

Adds a tensor to the newest unit. It has no gaps, and null `strides` are row-major. Unless it is in
a single copy, its type is floating-point. Tensors are numbered from 0, over all units.
"""
gw_sharding_add_tensor(sharding, dtype, dimensions, shape, strides, tensor) =
    @call gw_sharding_add_tensor(sharding::Address, dtype::gw_dtype, dimensions::Int32, shape::Ptr{Int64}, strides::Ptr{Int64}, tensor::Ptr{Int32})::gw_status

"""
    gw_sharding_commit(sharding)

Checks that all ranks added the same, and allocates it as zeros. No more can be. Collective.
"""
gw_sharding_commit(sharding) =
    @call gw_sharding_commit(sharding::Address)::gw_status

"""
    gw_sharding_gather(sharding, unit, stream)

Makes a unit's weights whole, for work that `stream` gets next, and prefetches the unit that
followed it last time. A unit that is gathered already stays so. Collective.
"""
gw_sharding_gather(sharding, unit, stream) =
    @call gw_sharding_gather(sharding::Address, unit::Int32, stream::gw_stream)::gw_status

"""
    gw_sharding_weights(sharding, tensor, weights)

One tensor of a gathered unit. In each gather a unit's tensors lie at the same distances from its
first, and any one keeps the memory of all. One that outlives the drop keeps its values, but does
not follow steps, unless it is in a single copy.

A write reaches no other rank before gw_sharding_commit_writes(). A step refuses a single copy that
has such writes. Elsewhere they are not noticed, so never write without committing.
"""
gw_sharding_weights(sharding, tensor, weights) =
    @call gw_sharding_weights(sharding::Address, tensor::Int32, weights::Ptr{Address})::gw_status

"""
    gw_sharding_drop(sharding, unit, stream)

Lets other units have a unit's memory, once `stream` has done what it holds now. Steps and loads
need all units dropped.
"""
gw_sharding_drop(sharding, unit, stream) =
    @call gw_sharding_drop(sharding::Address, unit::Int32, stream::gw_stream)::gw_status

"""
    gw_sharding_commit_writes(sharding, count, tensors, root, stream)

Gives all ranks what rank `root` has written to some tensors, whose units are gathered, and drops
what the others have. Null `tensors` means the first `count`. Collective. With a `root` of -1 all
writes are dropped, and the next gather has the old values. All ranks must call it then too, but
none is waited for.
"""
gw_sharding_commit_writes(sharding, count, tensors, root, stream) =
    @call gw_sharding_commit_writes(sharding::Address, count::Int32, tensors::Ptr{Int32}, root::Int32, stream::gw_stream)::gw_status

"""
    gw_parameters_add_sharded(parameters, name, sharding, tensor, gradient_layout, index)

Like gw_parameters_add(), for a tensor of a committed sharding. Only a sharded optimizer on the same
ranks can step it. A table's gradients are always sparse, and go to an accumulator. Another tensor's
can be sparse, or go to a reducer, only if all ranks map a single copy. Checkpoints save and load it
without gathering it.
"""
gw_parameters_add_sharded(parameters, name, sharding, tensor, gradient_layout, index) =
    @call gw_parameters_add_sharded(parameters::Address, name::Cstring, sharding::Address, tensor::Int32, gradient_layout::gw_layout, index::Ptr{Int32})::gw_status

"""
    gw_accumulator_create(parameters, count, indices, accumulator)

Makes an accumulator, which takes the place of the reducer for some dense parameters or some tables.
They are all of one sharding, or else all of none and in one place. The ranks hold a single average
of each gradient, which adds up in float32 for 16-bit types. Only a sharded optimizer can step with
it. A list may have several. Collective.
"""
gw_accumulator_create(parameters, count, indices, accumulator) =
    @call gw_accumulator_create(parameters::Address, count::Int32, indices::Ptr{Int32}, accumulator::Ptr{Address})::gw_status

"""
    gw_accumulator_add(accumulator, index, gradient)

Adds one backward pass's gradient of a parameter. Ranks may give different ones, in any order. It
may be held for a while: do not change it before gw_accumulator_finish().

On the CPUs of one host, terms are summed by pass and then by rank. With over 8 MiB held, the call
waits for its turn, but goes on if other ranks stand still for 2 s.
"""
gw_accumulator_add(accumulator, index, gradient) =
    @call gw_accumulator_add(accumulator::Address, index::Int32, gradient::Address)::gw_status

"""
    gw_accumulator_flush(accumulator, stream)

Starts sending the gradients that are held to their owners, behind what `stream` holds now, and lets
go of those that the last call sent. Call it after each unit's backward pass. Collective, except on
the CPUs of one host; a rank that is in one of the next two calls takes part too.
"""
gw_accumulator_flush(accumulator, stream) =
    @call gw_accumulator_flush(accumulator::Address, stream::gw_stream)::gw_status

"""
    gw_accumulator_end_pass(accumulator, stream)

Ends a backward pass, and sends all that is held. On the CPUs of one host it waits for no rank.
Elsewhere it waits until each is here, or in the next call.
"""
gw_accumulator_end_pass(accumulator, stream) =
    @call gw_accumulator_end_pass(accumulator::Address, stream::gw_stream)::gw_status

"""
    gw_accumulator_finish(accumulator, stream)

Completes the sums, for work that `stream` gets next. The list's gradients are then the averages,
and a parameter that no rank gave one has none. Ranks may have made different numbers of passes.
More may follow, and add to the sums. Collective.
"""
gw_accumulator_finish(accumulator, stream) =
    @call gw_accumulator_finish(accumulator::Address, stream::gw_stream)::gw_status

"""
    gw_accumulator_shard(accumulator, index, shard)

After gw_accumulator_finish(), this rank's shard of an average, with one dimension; or null if there
is no gradient. The caller may change it, as clipping does. On the CPUs of one host a 16-bit type's
is float32, and all ranks must step or pass a barrier before any starts a pass. A table's has this
rank's rows that were touched, and is float32 for a 16-bit type anywhere.
"""
gw_accumulator_shard(accumulator, index, shard) =
    @call gw_accumulator_shard(accumulator::Address, index::Int32, shard::Ptr{Address})::gw_status

"""
    gw_accumulator_clear(accumulator, count, indices)

Forgets these parameters' gradients. Nothing else does, not even a step. It waits for no rank, but
all must call it equally often: one rank's terms cannot be taken out of a sum.
"""
gw_accumulator_clear(accumulator, count, indices) =
    @call gw_accumulator_clear(accumulator::Address, count::Int32, indices::Ptr{Int32})::gw_status

"""
    gw_sharding_add_table(sharding, name, dtype, rows, width, unit, table)

Adds a table of floating-point rows, as a unit of its own with one tensor. The sharding must hold
one copy over all its ranks, and not be offloaded. Gathering the unit makes the whole table.
"""
gw_sharding_add_table(sharding, name, dtype, rows, width, unit, table) =
    @call gw_sharding_add_table(sharding::Address, name::Cstring, dtype::gw_dtype, rows::Int64, width::Int64, unit::Ptr{Int32}, table::Ptr{Int32})::gw_status

"""
    gw_sharding_write_rows(sharding, table, first, values, root, stream)

Sets a table's rows from `first` on to rank `root`'s `values`, so that it can be filled a slice at a
time. They are contiguous, on the host. Other ranks' `first` and `values` are ignored. Collective.
"""
gw_sharding_write_rows(sharding, table, first, values, root, stream) =
    @call gw_sharding_write_rows(sharding::Address, table::Int32, first::Int64, values::Address, root::Int32, stream::gw_stream)::gw_status

"""
    gw_sharding_own_rows(sharding, table, ids)

The ids of the rows that this rank owns, in the order of its optimizer state: int64, ascending.
"""
gw_sharding_own_rows(sharding, table, ids) =
    @call gw_sharding_own_rows(sharding::Address, table::Int32, ids::Ptr{Address})::gw_status

"""
    gw_lookup_options_init(options, size)

Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe.
"""
gw_lookup_options_init(options, size) =
    @call gw_lookup_options_init(options::Ref{gw_lookup_options}, size::UInt64)::gw_status

"""
    gw_lookup_create(sharding, table, ids, offsets, sample_weights, output, options, lookup)

Describes a look-up, and reads nothing yet. All tensors are contiguous. `output` is where the table
is, and has its type and a row for each bag. The others are there or on the host.

`ids` and `offsets` are int32 or int64. Each offset starts a bag; with null, the last dimension of
`ids` is one. Under GW_POOL_SUM, `sample_weights` may give each id a factor, of the table's type.
"""
gw_lookup_create(sharding, table, ids, offsets, sample_weights, output, options, lookup) =
    @call gw_lookup_create(sharding::Address, table::Int32, ids::Address, offsets::Address, sample_weights::Address, output::Address, options::Ref{gw_lookup_options}, lookup::Ptr{Address})::gw_status

"""
    gw_sharding_look_up(sharding, count, lookups, stream)

Runs look-ups, each once and all in one exchange. Ranks may pass different ones, or none. It lets go
of their tensors, and waits for a device to read the ids. Collective, but in a single copy only with
a `max_norm`, which all ranks must then have; without one it is thread safe there.

An id or offset out of range is GW_ERROR_ARGUMENT, changes nothing, and leaves the group usable. A
collective call reports it on every rank. Otherwise, with `is_training`, every rank gets it from the
next gw_accumulator_finish() of tables, which this rank must therefore call too.
"""
gw_sharding_look_up(sharding, count, lookups, stream) =
    @call gw_sharding_look_up(sharding::Address, count::Int32, lookups::Ptr{Address}, stream::gw_stream)::gw_status

"""
    gw_accumulator_add_lookup(accumulator, index, lookup, output_gradient)

Like gw_accumulator_add(), for a look-up in parameter `index`, given the gradient of its output. Do
not change that before gw_accumulator_finish().
"""
gw_accumulator_add_lookup(accumulator, index, lookup, output_gradient) =
    @call gw_accumulator_add_lookup(accumulator::Address, index::Int32, lookup::Address, output_gradient::Address)::gw_status

"""
    gw_lookup_gradients(lookup, output_gradient, table_gradient, sample_weight_gradient, stream)

This rank's gradients from a look-up, given that of its output and before the table changes. Either
may be null. `table_gradient` is a sparse tensor of the table's type and shape, and gets a row for
each id: an accumulator has no need of it. The other is laid out as the sample weights.
"""
gw_lookup_gradients(lookup, output_gradient, table_gradient, sample_weight_gradient, stream) =
    @call gw_lookup_gradients(lookup::Address, output_gradient::Address, table_gradient::Address, sample_weight_gradient::Address, stream::gw_stream)::gw_status

"""
    gw_rule_options_init(options, size, rule)

Fills `options` with a rule's defaults. `size` is the size of the caller's struct. Thread safe.
"""
gw_rule_options_init(options, size, rule) =
    @call gw_rule_options_init(options::Ref{gw_rule_options}, size::UInt64, rule::gw_rule)::gw_status

"""
    gw_optimizer_options_init(options, size)

Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe.
"""
gw_optimizer_options_init(options, size) =
    @call gw_optimizer_options_init(options::Ref{gw_optimizer_options}, size::UInt64)::gw_status

"""
    gw_optimizer_create(parameters, options, optimizer)

Makes an optimizer with no parameter groups yet. Several may share a list.
"""
gw_optimizer_create(parameters, options, optimizer) =
    @call gw_optimizer_create(parameters::Address, options::Ref{gw_optimizer_options}, optimizer::Ptr{Address})::gw_status

"""
    gw_optimizer_add_group(optimizer, rule, count, indices, group)

Adds a group of committed parameters that are in no other group of this optimizer. Groups are
numbered from 0. Collective if the optimizer is sharded.
"""
gw_optimizer_add_group(optimizer, rule, count, indices, group) =
    @call gw_optimizer_add_group(optimizer::Address, rule::Ref{gw_rule_options}, count::Int32, indices::Ptr{Int32}, group::Ptr{Int32})::gw_status

"""
    gw_optimizer_get_rule(optimizer, group, rule)

Reads a group's rule. The caller sets `rule->size`.
"""
gw_optimizer_get_rule(optimizer, group, rule) =
    @call gw_optimizer_get_rule(optimizer::Address, group::Int32, rule::Ref{gw_rule_options})::gw_status

"""
    gw_optimizer_set_rule(optimizer, group, rule)

Changes a group's hyperparameters, as a learning-rate schedule does.
"""
gw_optimizer_set_rule(optimizer, group, rule) =
    @call gw_optimizer_set_rule(optimizer::Address, group::Int32, rule::Ref{gw_rule_options})::gw_status

"""
    gw_optimizer_step(optimizer, stream, request)

Unscales, checks, clips and updates every parameter of the optimizer that has a gradient. The
gradients are not changed. 16-bit weights have fp32 masters. All ranks apply the step or all skip
it, and ranks whose options or hyperparameters differ get GW_ERROR_MISMATCH. An empty list is
refused, unless there are other stages. Collective. The call may do all the work, and wait for other
ranks, even with a request. A step that runs on a device completes as soon as it is queued on
`stream`, or with GW_STREAM_NONE once it has ended.
"""
gw_optimizer_step(optimizer, stream, request) =
    @call gw_optimizer_step(optimizer::Address, stream::gw_stream, request::Ptr{Address})::gw_status

"""
    gw_optimizer_report(optimizer, report)

Describes the last step, waiting for a device to finish it; before the first, the loss scale.
"""
gw_optimizer_report(optimizer, report) =
    @call gw_optimizer_report(optimizer::Address, report::Ref{gw_step_report})::gw_status

"""
    gw_optimizer_loss_scale(optimizer, loss_scale)

A read-only float32 scalar beside the weights, which each step sets to the next loss's scale. On a
device, multiplying by it in the step's stream spares the wait for the report.
"""
gw_optimizer_loss_scale(optimizer, loss_scale) =
    @call gw_optimizer_loss_scale(optimizer::Address, loss_scale::Ptr{Address})::gw_status

"""
    gw_optimizer_set_loss_scale(optimizer, loss_scale, steps_since_growth, skips_in_a_row)

Sets the loss scale and its counters, when restoring them.
"""
gw_optimizer_set_loss_scale(optimizer, loss_scale, steps_since_growth, skips_in_a_row) =
    @call gw_optimizer_set_loss_scale(optimizer::Address, loss_scale::Float64, steps_since_growth::Int32, skips_in_a_row::Int32)::gw_status

"""
    gw_optimizer_state(optimizer, index, name, state)

A writable view of a parameter's state, by torch's name for it: "exp_avg", "exp_avg_sq",
"max_exp_avg_sq", "momentum_buffer" or "sum"; or "master". If the optimizer is sharded, it is this
rank's slice, with one dimension. 8-bit state is all in one array of words, "packed".
"""
gw_optimizer_state(optimizer, index, name, state) =
    @call gw_optimizer_state(optimizer::Address, index::Int32, name::Cstring, state::Ptr{Address})::gw_status

"""
    gw_optimizer_get_state(optimizer, index, name, values)

A copy on the host of what gw_optimizer_state() views, or would view if it had 32 bits.
"""
gw_optimizer_get_state(optimizer, index, name, values) =
    @call gw_optimizer_get_state(optimizer::Address, index::Int32, name::Cstring, values::Ptr{Address})::gw_status

"""
    gw_optimizer_set_state(optimizer, index, name, values)

Sets that state from values on the host, which have the copy's type, shape and strides.
"""
gw_optimizer_set_state(optimizer, index, name, values) =
    @call gw_optimizer_set_state(optimizer::Address, index::Int32, name::Cstring, values::Address)::gw_status

"""
    gw_optimizer_state_bits(optimizer, index, bits)

How many bits a parameter's state has for each number: 8, 32 or 64.
"""
gw_optimizer_state_bits(optimizer, index, bits) =
    @call gw_optimizer_state_bits(optimizer::Address, index::Int32, bits::Ptr{Int32})::gw_status

"""
    gw_optimizer_slice(optimizer, index, begin_, end_)

Which of a parameter's elements, counted in storage order, this rank keeps state for. A table's are
counted owner by owner: see gw_sharding_own_rows().
"""
gw_optimizer_slice(optimizer, index, begin_, end_) =
    @call gw_optimizer_slice(optimizer::Address, index::Int32, begin_::Ptr{Int64}, end_::Ptr{Int64})::gw_status

"""
    gw_optimizer_get_steps(optimizer, index, steps)

How many steps have updated a parameter.
"""
gw_optimizer_get_steps(optimizer, index, steps) =
    @call gw_optimizer_get_steps(optimizer::Address, index::Int32, steps::Ptr{Int64})::gw_status

"""
    gw_optimizer_set_steps(optimizer, index, steps)

Sets a parameter's step count, when restoring its state.
"""
gw_optimizer_set_steps(optimizer, index, steps) =
    @call gw_optimizer_set_steps(optimizer::Address, index::Int32, steps::Int64)::gw_status

"""
    gw_checkpoint_create(group, checkpoint)

Makes an empty description. `group` is every rank that holds a part of the model.
"""
gw_checkpoint_create(group, checkpoint) =
    @call gw_checkpoint_create(group::Address, checkpoint::Ptr{Address})::gw_status

"""
    gw_checkpoint_add_parameters(checkpoint, prefix, parameters)

Adds the weights of a list. `prefix` may be empty.
"""
gw_checkpoint_add_parameters(checkpoint, prefix, parameters) =
    @call gw_checkpoint_add_parameters(checkpoint::Address, prefix::Cstring, parameters::Address)::gw_status

"""
    gw_checkpoint_add_optimizer(checkpoint, prefix, optimizer)

Adds an optimizer's masters, moments, step counts, hyperparameters and loss scale.
"""
gw_checkpoint_add_optimizer(checkpoint, prefix, optimizer) =
    @call gw_checkpoint_add_optimizer(checkpoint::Address, prefix::Cstring, optimizer::Address)::gw_status

"""
    gw_checkpoint_add_optimizer_as(checkpoint, prefix, optimizer, count, names)

The same, but parameter `i` of the optimizer's list is saved and loaded under `names[i]`. A null
entry leaves it out, as if it were in no group. Each member of a group needs an entry.
"""
gw_checkpoint_add_optimizer_as(checkpoint, prefix, optimizer, count, names) =
    @call gw_checkpoint_add_optimizer_as(checkpoint::Address, prefix::Cstring, optimizer::Address, count::Int32, names::Ptr{Cstring})::gw_status

"""
    gw_checkpoint_add_tensor(checkpoint, key, tensor)

Adds any dense tensor with no gaps or overlaps, such as a batch norm's running mean.
"""
gw_checkpoint_add_tensor(checkpoint, key, tensor) =
    @call gw_checkpoint_add_tensor(checkpoint::Address, key::Cstring, tensor::Address)::gw_status

"""
    gw_checkpoint_set_value(checkpoint, key, value)

Sets a UTF-8 value of the caller's own, such as the position in the data.
"""
gw_checkpoint_set_value(checkpoint, key, value) =
    @call gw_checkpoint_set_value(checkpoint::Address, key::Cstring, value::Cstring)::gw_status

"""
    gw_checkpoint_get_value(checkpoint, key, value)

A value that was set or loaded, or null if there is none. Valid until the next set or load.
"""
gw_checkpoint_get_value(checkpoint, key, value) =
    @call gw_checkpoint_get_value(checkpoint::Address, key::Cstring, value::Ptr{Cstring})::gw_status

"""
    gw_checkpoint_save(checkpoint, folder)

Saves to a folder that all ranks can reach. If it holds a checkpoint, that stays whole until the new
one is complete and synced. Collective.
"""
gw_checkpoint_save(checkpoint, folder) =
    @call gw_checkpoint_save(checkpoint::Address, folder::Cstring)::gw_status

"""
    gw_checkpoint_save_in_background(checkpoint, folder, request)

The same, but it returns once this rank's part has been copied, and a thread writes the copy. The
context's next save or load waits for that. If it failed, and no wait for `request` has said so,
then that call fails in its place; at exit, the process does. Collective.
"""
gw_checkpoint_save_in_background(checkpoint, folder, request) =
    @call gw_checkpoint_save_in_background(checkpoint::Address, folder::Cstring, request::Ptr{Address})::gw_status

"""
    gw_checkpoint_save_numbered(checkpoint, parent, number, keep, request)

Saves to the folder "step-" and `number` in `parent`, which is made if need be. Once that is whole,
checkpoints with lower numbers are removed until `keep` are left, unless that is 0. With a
`request`, it does so in the background. Collective.
"""
gw_checkpoint_save_numbered(checkpoint, parent, number, keep, request) =
    @call gw_checkpoint_save_numbered(checkpoint::Address, parent::Cstring, number::Int64, keep::Int32, request::Ptr{Address})::gw_status

"""
    gw_checkpoint_find_latest(group, parent, number)

The highest number of a whole checkpoint in `parent`, or -1 if there is none. Collective.
"""
gw_checkpoint_find_latest(group, parent, number) =
    @call gw_checkpoint_find_latest(group::Address, parent::Cstring, number::Ptr{Int64})::gw_status

"""
    gw_checkpoint_allow_new_rows(checkpoint)

Lets later loads fill only the first rows of a tensor whose first dimension has grown. The others
keep their weights, and get the initial state.
"""
gw_checkpoint_allow_new_rows(checkpoint) =
    @call gw_checkpoint_allow_new_rows(checkpoint::Address)::gw_status

"""
    gw_checkpoint_load(checkpoint, folder)

Loads what was added, whatever the ranks and sharding that saved it, and all values. Floating types
are converted. A damaged or mismatched checkpoint is refused before anything changes. Collective.
"""
gw_checkpoint_load(checkpoint, folder) =
    @call gw_checkpoint_load(checkpoint::Address, folder::Cstring)::gw_status

"""
    gw_checkpoint_reader_create(group, folder, reader)

Opens the checkpoint in a folder, to look at it and read from it. As for a load, `folder` may also
be a plain safetensors file, an index of several, or the folder that has one of those. Collective.
"""
gw_checkpoint_reader_create(group, folder, reader) =
    @call gw_checkpoint_reader_create(group::Address, folder::Cstring, reader::Ptr{Address})::gw_status

"""
    gw_checkpoint_reader_count(reader, count)

How many tensors were saved.
"""
gw_checkpoint_reader_count(reader, count) =
    @call gw_checkpoint_reader_count(reader::Address, count::Ptr{Int32})::gw_status

"""
    gw_checkpoint_reader_describe(reader, info)

Describes a saved checkpoint.
"""
gw_checkpoint_reader_describe(reader, info) =
    @call gw_checkpoint_reader_describe(reader::Address, info::Ref{gw_checkpoint_reader_info})::gw_status

"""
    gw_checkpoint_reader_value_key(reader, index, key)

The key of a saved value. `index` is below their count. Valid until the reader is released.
"""
gw_checkpoint_reader_value_key(reader, index, key) =
    @call gw_checkpoint_reader_value_key(reader::Address, index::Int32, key::Ptr{Cstring})::gw_status

"""
    gw_checkpoint_reader_verify(reader)

Reads all of the checkpoint on this rank alone, and fails if any of it is damaged.
"""
gw_checkpoint_reader_verify(reader) =
    @call gw_checkpoint_reader_verify(reader::Address)::gw_status

"""
    gw_export_options_init(options, size)

Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe.
"""
gw_export_options_init(options, size) =
    @call gw_export_options_init(options::Ref{gw_export_options}, size::UInt64)::gw_status

"""
    gw_checkpoint_reader_export(reader, folder, options)

Writes the whole weights, without optimizer state, to `folder` as plain safetensors files with
Hugging Face's names. It runs on this rank alone, in memory that does not grow with the tensors.
"""
gw_checkpoint_reader_export(reader, folder, options) =
    @call gw_checkpoint_reader_export(reader::Address, folder::Cstring, options::Ref{gw_export_options})::gw_status

"""
    gw_checkpoint_reader_get(reader, index, tensor)

Describes a saved tensor. `index` is from 0 to below the count.
"""
gw_checkpoint_reader_get(reader, index, tensor) =
    @call gw_checkpoint_reader_get(reader::Address, index::Int32, tensor::Ref{gw_saved_tensor})::gw_status

"""
    gw_checkpoint_reader_get_value(reader, key, value)

A saved value, or null if there is none. Valid until the reader is released.
"""
gw_checkpoint_reader_get_value(reader, key, value) =
    @call gw_checkpoint_reader_get_value(reader::Address, key::Cstring, value::Ptr{Cstring})::gw_status

"""
    gw_checkpoint_read(checkpoint, reader)

gw_checkpoint_load() from a checkpoint that is open. A reader serves any number of calls, with any
descriptions. Collective over the group of `checkpoint`.
"""
gw_checkpoint_read(checkpoint, reader) =
    @call gw_checkpoint_read(checkpoint::Address, reader::Address)::gw_status

"""
    gw_message_create(message)

Makes an empty message. Thread safe.
"""
gw_message_create(message) =
    @call gw_message_create(message::Ptr{Address})::gw_status

"""
    gw_message_add(message, tensor, flags)

Appends a tensor of any type, shape, strides and layout, or with null an explicit "none".
"""
gw_message_add(message, tensor, flags) =
    @call gw_message_add(message::Address, tensor::Address, flags::gw_entry_flags)::gw_status

"""
    gw_message_count(message, count)

How many entries a message has.
"""
gw_message_count(message, count) =
    @call gw_message_count(message::Address, count::Ptr{Int32})::gw_status

"""
    gw_message_get(message, index, tensor, flags)

An entry's tensor, or null for "none", and its flags. A received tensor is contiguous.
"""
gw_message_get(message, index, tensor, flags) =
    @call gw_message_get(message::Address, index::Int32, tensor::Ptr{Address}, flags::Ptr{gw_entry_flags})::gw_status

"""
    gw_message_clear(message)

Removes all entries.
"""
gw_message_clear(message) =
    @call gw_message_clear(message::Address)::gw_status

"""
    gw_message_reply(forward, count, gradients, reply)

Fills `reply` with the gradients of `forward`'s entries, one for each; null means none. A gradient
has its entry's type and shape, and is refused for an entry that needs none.
"""
gw_message_reply(forward, count, gradients, reply) =
    @call gw_message_reply(forward::Address, count::Int32, gradients::Ptr{Address}, reply::Address)::gw_status

"""
    gw_channel_options_init(options, size)

Fills `options` with the defaults. `size` is the size of the caller's struct. Thread safe.
"""
gw_channel_options_init(options, size) =
    @call gw_channel_options_init(options::Ref{gw_channel_options}, size::UInt64)::gw_status

"""
    gw_channel_create(group, peer, name, options, channel)

Opens this end of the channel `name` to rank `peer` of `group`, without waiting for the other. With
a `partition`, it is collective over that group, as is receiving. Aborting `group` aborts it.
"""
gw_channel_create(group, peer, name, options, channel) =
    @call gw_channel_create(group::Address, peer::Int32, name::Cstring, options::Ref{gw_channel_options}, channel::Ptr{Address})::gw_status

"""
    gw_channel_send(channel, message, stream, request)

Sends the entries that `message` has now. Leave their memory alone until the send has completed; a
large one completes only as the peer receives it. Of a GW_TRANSIENT entry, what the peer does not
take at once is copied. One thread may send while another receives.
"""
gw_channel_send(channel, message, stream, request) =
    @call gw_channel_send(channel::Address, message::Address, stream::gw_stream, request::Ptr{Address})::gw_status

"""
    gw_channel_receive(channel, message, forward, stream, request)

Replaces the entries of `message` with the next that the peer sent. If `forward` is given, they must
be a reply to it, as gw_message_reply() makes. They arrive in memory of the library's, ready for any
stream, so the receive does not wait for `stream`.
"""
gw_channel_receive(channel, message, forward, stream, request) =
    @call gw_channel_receive(channel::Address, message::Address, forward::Address, stream::gw_stream, request::Ptr{Address})::gw_status

"""
    gw_schedule_create(kind, rank, ranks, stages, microbatches, schedule)

Makes the instructions of one rank. Only an interleaved or forward schedule takes more stages than
ranks. Thread safe.
"""
gw_schedule_create(kind, rank, ranks, stages, microbatches, schedule) =
    @call gw_schedule_create(kind::gw_schedule_kind, rank::Int32, ranks::Int32, stages::Int32, microbatches::Int32, schedule::Ptr{Address})::gw_status

"""
    gw_schedule_count(schedule, count)

How many instructions a schedule has. Thread safe.
"""
gw_schedule_count(schedule, count) =
    @call gw_schedule_count(schedule::Address, count::Ptr{Int32})::gw_status

"""
    gw_schedule_get(schedule, index, instruction)

Reads one of them. Thread safe.
"""
gw_schedule_get(schedule, index, instruction) =
    @call gw_schedule_get(schedule::Address, index::Int32, instruction::Ref{gw_instruction})::gw_status

end
