"""
Gradwire: the work between the backward pass and the next forward pass in distributed training.

Its names are not exported, since Base, Flux and Lux have many of them: `import Gradwire as gw`.
Start with [`Parameters`](@ref), [`Reducer`](@ref) and [`Optimizer`](@ref), or with [`Group`](@ref).

Ranks count from 0, and everything else from 1. An array of size `(a, b)` is the library's
row-major tensor of shape `[b, a]`, so the rows of a table are the columns of its matrix.
"""
module Gradwire

# This is glue around foreign calls, so the time to compile it counts for more than its speed.
Base.Experimental.@optlevel 1
Base.Experimental.@max_methods 1

import Libdl
using LinearAlgebra: Adjoint, Transpose

public Native, library_info, Handle, release!, Request, isdone
public Error, ArgumentError, StateError, UnsupportedError, UnavailableError, OutOfMemoryError,
    OperatingSystemError, MismatchError, DeadlineError, PeerError, AbortedError, DivergedError,
    CorruptError
public Context, default_context, set_default_context!, shrink!, counters
public Group, job_rank, split, grid, shrink, abort
public all_reduce!, reduce_scatter!, all_gather!, all_to_all!, broadcast!, barrier, named_barrier!
public Tensor, array, SparseTensor, set_rows!, rows
public Parameters, add!, add_local!, commit!, batch, set_gradients!, place_gradients!, gradient,
    checksums, tie!, sum_tied!
public Reducer, buffer, accumulate!, submit!, accumulate_buffers!, submit_buffers!, finish!, join!,
    active, used
public Sharding, add_unit!, add_sharded!, gather!, drop!, weights, gathered, commit_writes!, writing
public Accumulator, flush!, end_pass!, shard
public add_table!, write_rows!, own_rows, Lookup, look_up!, add_lookup!, gradients!
public Optimizer, add_group!, rule, hyperparameters, set_hyperparameters!, step!, report,
    set_loss_scale!, state, get_state, set_state!, state_bits, slice, steps, set_steps!
public Checkpoint, add_parameters!, add_optimizer!, add_tensor!, set_value!, value, save, load!
public save_numbered, latest_checkpoint, allow_new_rows!
public CheckpointReader, tensors, saved_values, verify, export_weights
public Message, needs_gradient, partitioned, reply, Channel, send, receive, receive!
public Schedule, Instruction

include("library.jl")
include("calls.jl")
include("native.jl")
using .Native
include("errors.jl")
include("convert.jl")
include("handles.jl")
include("background.jl")
include("request.jl")
include("pins.jl")
include("arrays.jl")
include("tensor.jl")
include("sparse.jl")
include("group.jl")
include("collectives.jl")
include("exchange.jl")
include("context.jl")
include("trees.jl")
include("parameters.jl")
include("gradients.jl")
include("reducer.jl")
include("sharding.jl")
include("gathering.jl")
include("accumulator.jl")
include("tables.jl")
include("optimizer.jl")
include("checkpoint.jl")
include("message.jl")
include("channel.jl")
include("schedule.jl")

for T in (:Tensor, :SparseTensor, :Parameters, :Reducer, :Sharding, :Accumulator, :Lookup,
          :Optimizer, :Checkpoint, :CheckpointReader, :Message, :Channel, :Schedule)
    @eval $T(body::Function, arguments...; options...) = scoped(body, $T(arguments...; options...))
end

include("precompile.jl")

function __init__()
    EXITING[] = false
    atexit(() -> EXITING[] = true)
end

end
