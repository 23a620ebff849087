"""
    Context(; rank, ranks, transport=:auto, threads, timeout, job, exchange,
            rendezvous, secret, network_interface, heartbeat)

This process's part in a job. Making one is collective. `context.world` is the [`Group`](@ref) of
all ranks, and `context.info` says what it chose.

By default it joins the job that gradwire run, torchrun, mpirun or srun started; a lone process is a
job of one rank. The options are those of [`Native.gw_context_options`](@ref). `exchange` needs
`rank` and `ranks`: it is an all-gather that runs on the calling task, and takes this rank's
`Vector{UInt8}` and returns every rank's, end to end.

If a `do` block throws, the context is aborted, so that no rank goes on waiting for this one.
"""
mutable struct Context <: Handle
    const reference::Reference
    world::Group
    const rank::Int
    const ranks::Int
    const info::NamedTuple

    function Context(reference::Reference)
        world = Group(create(gw_context_world, reference))
        info = described(gw_context_describe, gw_context_info(), reference)
        return new(reference, world, world.rank, world.size, info)
    end
end

# A C string that lasts as long as `texts`.
function keep!(texts::Vector{String}, text::Name, name)
    return pointer(last(push!(texts, argument(Cstring, text, name))))
end

keep!(::Vector{String}, ::Nothing, name) = C_NULL

function Context(; transport::Name=:auto, exchange=nothing, job=nothing, rendezvous=nothing,
                 secret=nothing, network_interface=nothing, numbers...)
    options = defaults(gw_context_options_init, gw_context_options())
    assign!(options, values(numbers), :exchange_user)
    options.transport = code_of(:gw_transport, transport)
    texts = String[]
    options.job = keep!(texts, job, "job")
    options.rendezvous = keep!(texts, rendezvous, "rendezvous")
    options.secret = keep!(texts, secret, "secret")
    options.network_interface = keep!(texts, network_interface, "network_interface")
    join_job() = GC.@preserve texts create(gw_context_create, options)
    exchange === nothing && return Context(outcome(in_background(join_job))::Reference)
    options.ranks > 0 || throw(ArgumentError("an exchange needs rank and ranks"))
    return Context(join_through(join_job, options, exchange))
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

details(context::Context) = "rank $(context.rank) of $(context.ranks)"

function release!(context::Context)
    release!(context.world)
    release!(context.reference)
end

Base.close(context::Context) = close(context.world)

function abort(context::Context, reason::Union{AbstractString,Nothing}=nothing)
    gw_context_abort(context, reason)
    return nothing
end

"""
    shrink!(context) -> Group

Aborts every group, and makes the ranks that are still there the new `context.world`. `context.rank`
and `context.ranks` remain the job's. Collective over the survivors.
"""
function shrink!(context::Context)
    abort(context, "the survivors are forming a new group")
    return context.world = shrink(context.world)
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
