"""
    Context(; rank, ranks, transport=:auto, threads, timeout, job, exchange,
            rendezvous, secret, network_interface, heartbeat)

This process's part in a job. Making one is collective. `context.world` is the [`Group`](@ref) of all
ranks, and `context.info` says what it chose.

By default it joins the job that gradwire run, torchrun, mpirun or srun started; a lone process is a
job of one rank. The options are those of [`Native.gw_context_options`](@ref). `exchange` needs
`rank` and `ranks`: it is an all-gather that runs on the calling task, and takes this rank's
`Vector{UInt8}` and returns every rank's, end to end.

If a `do` block throws, the context is aborted, so that no rank goes on waiting for this one.
"""
struct Context <: Handle
    reference::Reference
    world::Group
    rank::Int
    ranks::Int
    info::NamedTuple

    function Context(reference::Reference)
        world = Group(create(gw_context_world, reference))
        info = described(gw_context_describe, gw_context_info(), reference)
        return new(reference, world, world.rank, world.size, info)
    end
end

function Context(; transport::Name=:auto, exchange=nothing, job=nothing, rendezvous=nothing,
                 secret=nothing, network_interface=nothing, numbers...)
    options = defaults(gw_context_options_init, gw_context_options())
    assign!(options, numbers; hidden=[:exchange_user])
    options.transport = code_of(:gw_transport, transport)
    texts = String[]
    for (name, text) in pairs((; job, rendezvous, secret, network_interface))
        text === nothing && continue
        push!(texts, argument(Cstring, text, name))
        setproperty!(options, name, pointer(last(texts)))
    end
    join_job() = GC.@preserve texts create(gw_context_create, options)
    exchange === nothing && return Context(outcome(in_background(join_job)))
    options.ranks > 0 || throw(ArgumentError("an exchange needs rank and ranks"))
    return Context(meet(join_job, options, exchange))
end

function Context(body::Function; options...)
    scoped(Context(; options...)) do context
        try
            body(context)
        catch cause
            ignoring_errors(() -> abort(context, "a Julia rank threw $(nameof(typeof(cause)))"))
            rethrow()
        end
    end
end

# The library's thread asks, and the caller's task answers: MPI may insist on its own thread.
mutable struct Meeting
    const questions::Base.Channel{Vector{UInt8}}
    const answers::Base.Channel{Vector{UInt8}}
end

function gather(user::Address, mine::Ptr{UInt8}, bytes::Int64, everyone::Ptr{UInt8})::Int32
    meeting = unsafe_pointer_to_objref(user)::Meeting
    try
        put!(meeting.questions, copy(unsafe_wrap(Array, mine, bytes)))
        answer = take!(meeting.answers)
        copyto!(unsafe_wrap(Array, everyone, length(answer)), answer)
        return 0
    catch
        return 1
    end
end

function meet(join_job, options::gw_context_options, exchange)
    meeting = Meeting(Base.Channel{Vector{UInt8}}(1), Base.Channel{Vector{UInt8}}(1))
    options.exchange = @cfunction(gather, Int32, (Address, Ptr{UInt8}, Int64, Ptr{UInt8}))
    options.exchange_user = pointer_from_objref(meeting)
    job = in_background() do
        try
            GC.@preserve meeting join_job()
        finally
            close(meeting.questions)
        end
    end
    try
        for mine in meeting.questions
            bytes, everyone = length(mine) * options.ranks, exchange(mine)
            everyone isa AbstractArray{UInt8} && length(everyone) == bytes ||
                throw(ArgumentError("exchange must return $bytes bytes, from $(options.ranks) ranks"))
            put!(meeting.answers, vec(collect(everyone)))
        end
    finally
        close(meeting.answers)
    end
    return outcome(job)
end

details(context::Context) = details(context.world)

function release!(context::Context)
    release!(context.world)
    release!(context.reference)
end

function Base.close(context::Context)
    collectively(() -> gw_context_close(context), (context.world,))
    return nothing
end

function abort(context::Context, reason::Union{AbstractString,Nothing}=nothing)
    gw_context_abort(context, reason)
    return nothing
end

"""
    counters(context) -> NamedTuple

Totals since the context was made: the fields of [`Native.gw_counters`](@ref), with `nothing` for no
`slowest_rank`.
"""
function counters(context::Context)
    totals = described(gw_context_counters, gw_counters(), context)
    return (; totals..., slowest_rank=totals.slowest_rank < 0 ? nothing : totals.slowest_rank)
end

const DEFAULT_CONTEXT = Base.Lockable(Ref{Union{Context,Nothing}}(nothing))

"""
    default_context(create=Context) -> Context

The process-wide context, whose ranks are the default of every `group`. The first call makes it with
`create`, and is collective.
"""
function default_context(create=Context)
    lock(DEFAULT_CONTEXT) do default
        (default[] === nothing || is_released(default[])) && (default[] = create()::Context)
        default[]::Context
    end
end

"""
    set_default_context!(context) -> Union{Context,Nothing}

Replaces the process-wide context, or with `nothing` forgets it. Returns the one before.
"""
function set_default_context!(context::Union{Context,Nothing})
    lock(DEFAULT_CONTEXT) do default
        before, default[] = default[], context
        before
    end
end
