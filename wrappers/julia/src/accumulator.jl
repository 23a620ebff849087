"""
    Accumulator(parameters; keys=all)

Takes the reducer's place for some dense parameters or some tables, of one [`Sharding`](@ref) or of
none. The ranks hold a single average of each gradient, which only an optimizer with `shard=true`
can step with. Making one is collective.

In each backward pass, [`add!`](@ref) gradients, [`flush!`](@ref) after each unit, and
[`end_pass!`](@ref). Then [`finish!`](@ref), step, and [`empty!`](@ref) it. Ranks may give different
gradients, in any order and in different numbers of passes.
"""
struct Accumulator <: Member
    reference::Reference
    groups::Vector{Group}
    parameters::Parameters
    places::Vector{Int}

    function Accumulator(parameters::Parameters; keys=1:length(parameters))
        group, indices = group_of(parameters), indices_of(parameters, keys)
        reference = collectively((group,)) do
            create(gw_accumulator_create, parameters, length(indices), indices)
        end
        return new(reference, own(group), parameters, indices .+ 1)
    end
end

"""
    add!(accumulator, gradients) -> accumulator

Adds a tree of one backward pass's gradients. They are kept alive and not copied, so leave them
alone until [`finish!`](@ref). One that is lazy, laid out unlike its weights, or given twice is
copied.
"""
function add!(accumulator::Accumulator, @nospecialize(gradients))
    with_batch(accumulator.parameters, gradients) do given
        # In shared memory, a rank that holds many waits for its turn.
        collectively(accumulator.groups) do
            for (index, address) in zip(given.indices, given.addresses)
                gw_accumulator_add(accumulator, index, address)
            end
        end
    end
    return accumulator
end

function advance!(call, accumulator::Accumulator)
    collectively(() -> call(accumulator, GW_STREAM_NONE), accumulator.groups)
    return accumulator
end

"""
    flush!(accumulator) -> accumulator

Starts sending the gradients that it holds. Collective, except in shared memory; a rank that is in
[`end_pass!`](@ref) or [`finish!`](@ref) takes part too.
"""
flush!(accumulator::Accumulator) = advance!(gw_accumulator_flush, accumulator)

"""
    end_pass!(accumulator) -> accumulator

Ends a backward pass. Except in shared memory, it waits for the other ranks' to end.
"""
end_pass!(accumulator::Accumulator) = advance!(gw_accumulator_end_pass, accumulator)

"""
    finish!(accumulator) -> accumulator

Makes the list's gradients the averages. More passes may follow, and add to them. Collective.
"""
function finish!(accumulator::Accumulator)
    # Another rank's bad id may arrive here.
    counting_from_one(() -> advance!(gw_accumulator_finish, accumulator))
    return accumulator
end

"""
    shard(accumulator, key) -> Union{Vector,Nothing}

After [`finish!`](@ref), a writable view of this rank's part of an average, if there is one.

In shared memory, 16-bit gradients give `Float32`. There another rank's next pass adds to it, so all
ranks must step or pass a barrier first. A table's has this rank's rows that were touched, and is
`Float32` for a 16-bit type anywhere.
"""
function shard(accumulator::Accumulator, key::Key)
    index = index_of(accumulator.parameters, key)
    return adopt(create_optional(gw_accumulator_shard, accumulator, index))
end

"""
    empty!(accumulator, keys=all) -> accumulator

Forgets these gradients, which a step does not. All ranks must call it equally often.
"""
function Base.empty!(accumulator::Accumulator, keys=accumulator.places)
    indices = indices_of(accumulator.parameters, keys)
    gw_accumulator_clear(accumulator, length(indices), indices)
    return accumulator
end
