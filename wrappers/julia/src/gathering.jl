# Reading and writing sharded weights.

"""
    gather!(sharding, unit) -> sharding

Makes a unit whole until [`drop!`](@ref), and prefetches the one that followed it last time. Unless
`sharding.is_single_copy`, all ranks of a copy must gather and drop the same units in one order.
"""
function gather!(sharding::Sharding, unit::Integer)
    number = unit_number(sharding, unit)
    # Arrays of earlier units keep their buffers until they are collected.
    sharding.is_single_copy || count_unseen(sharding.unit_bytes[unit])
    collectively(sharding.is_single_copy ? Group[] : sharding.groups) do
        gw_sharding_gather(sharding, number, GW_STREAM_NONE)
    end
    return sharding
end

"""
    drop!(sharding, unit) -> sharding

Lets other units have its memory. Steps and loads need all units dropped.
"""
function drop!(sharding::Sharding, unit::Integer)
    gw_sharding_drop(sharding, unit_number(sharding, unit), GW_STREAM_NONE)
    return sharding
end

"""
    weights(sharding, tensor) -> Array

One tensor of a gathered unit, with no copy. Never write to it without [`commit_writes!`](@ref). It
stays valid after the drop, but follows later steps only in a single copy.
"""
weights(sharding::Sharding, tensor::Integer) =
    adopt_array(create(gw_sharding_weights, sharding, tensor_number(sharding, tensor)))

"""
    gathered(body, sharding, unit)

Gathers a unit, returns `body(arrays...)` with the [`weights`](@ref) of each of its tensors, and
drops it. To change them, use [`writing`](@ref).
"""
function gathered(@nospecialize(body), sharding::Sharding, unit::Integer)
    gather!(sharding, unit)
    try
        return body(Any[weights(sharding, tensor) for tensor in sharding.units[unit]]...)
    finally
        drop!(sharding, unit)
    end
end

"""
    commit_writes!(sharding, tensors, root=0) -> sharding

Gives all ranks what rank `root` has written to these gathered tensors, and drops the others'
writes. With `nothing` all are dropped, and no rank is waited for. Collective.
"""
function commit_writes!(sharding::Sharding, tensors, root::Union{Integer,Nothing}=0)
    root === nothing || root >= 0 || throw(ArgumentError("root is $root, but must be a rank"))
    numbers = Int32[tensor_number(sharding, tensor) for tensor in [tensors...]]
    collectively(root === nothing ? Group[] : sharding.groups) do
        gw_sharding_commit_writes(sharding, length(numbers), numbers, something(root, -1),
                                  GW_STREAM_NONE)
    end
    return sharding
end

"""
    writing(body, sharding, unit, root=0)

Like [`gathered`](@ref), and then commits what rank `root` wrote to the arrays. If `body` throws,
its writes are dropped. Collective.
"""
function writing(@nospecialize(body), sharding::Sharding, unit::Integer, root::Integer=0)
    gathered(sharding, unit) do arrays...
        try
            result = body(arrays...)
            commit_writes!(sharding, sharding.units[unit], root)
            return result
        catch
            ignoring_errors(() -> commit_writes!(sharding, sharding.units[unit], nothing))
            rethrow()
        end
    end
end
