"""
    Instruction

One step of a [`Schedule`](@ref): an `action` for a `stage` on a `microbatch`, both from 1, and the
`peer` rank of a send or receive, or `nothing`.

The actions are `:receive_activations`, `:forward`, `:send_activations`, `:receive_gradients`,
`:backward`, `:backward_inputs`, `:backward_weights` and `:send_gradients`. Sends and receives are
only started; computing waits for them.
"""
struct Instruction
    action::Symbol
    stage::Int
    microbatch::Int
    peer::Union{Int,Nothing}
end

"""
    Schedule(kind; rank, ranks, microbatches, stages=ranks)

What one rank of a pipeline does in a step, as [`Instruction`](@ref)s to index or iterate. `kind` is
`:gpipe`, `"1f1b"`, `:interleaved`, `:zero_bubble` or `:forward`. Stage `s` runs on rank
`(s - 1) % ranks`.
"""
struct Schedule <: Handle
    reference::Reference

    function Schedule(kind::Name; rank::Integer, ranks::Integer, microbatches::Integer,
                      stages::Integer=ranks)
        code = code_of(:gw_schedule_kind, kind)
        return new(create(gw_schedule_create, code, rank, ranks, stages, microbatches))
    end
end

Base.length(schedule::Schedule) = count_of(gw_schedule_count, schedule)
Base.eltype(::Type{Schedule}) = Instruction
Base.firstindex(::Schedule) = 1
Base.lastindex(schedule::Schedule) = length(schedule)
Base.iterate(schedule::Schedule, i::Int=1) = i > length(schedule) ? nothing : (schedule[i], i + 1)

function Base.getindex(schedule::Schedule, i::Integer)
    1 <= i <= length(schedule) || throw(BoundsError(schedule, i))
    found = gw_instruction()
    gw_schedule_get(schedule, i - 1, found)
    peer = found.peer < 0 ? nothing : Int(found.peer)
    action = name_of(:gw_action, found.action)
    return Instruction(action, found.stage + 1, found.microbatch + 1, peer)
end
