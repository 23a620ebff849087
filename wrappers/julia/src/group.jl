"""
    Group

An ordered set of ranks, in which this process is `group.rank`, from 0, of `group.size`. The first
is a context's `world`. All ranks must call the same collectives in the same order.

Collectives take contiguous arrays, wait, and return the array that they wrote. With `wait=false`
they return a [`Request`](@ref) at once. Counts are in elements, one for each rank, and default to
equal parts.
"""
struct Group <: Handle
    reference::Reference
    rank::Int
    size::Int

    function Group(reference::Reference)
        rank, size = count_of(gw_group_rank, reference), count_of(gw_group_size, reference)
        return new(reference, rank, size)
    end
end

details(group::Group) = "rank $(group.rank) of $(group.size)"

# A member's own references to those of `groups` that are given.
own(groups::Union{Group,Nothing}...) =
    Group[Group(retain(each)) for each in groups if each !== nothing]

"""
    job_rank(group, rank) -> Int

Which rank of the job the group's rank `rank` is.
"""
job_rank(group::Group, rank::Integer) = count_of(gw_group_job_rank, group, rank)

"""
    split(group, color, key=0) -> Union{Group,Nothing}

The ranks that pass the same `color`, ordered by `key`, then rank. `nothing` joins none. Collective.
"""
function split(group::Group, color::Union{Integer,Nothing}, key::Integer=0)
    part = collectively((group,)) do
        create_optional(gw_group_split, group, something(color, -1), key)
    end
    return part === nothing ? nothing : Group(part)
end

"""
    grid(group, depth) -> (; pipeline, replicas)

This rank's pipeline of `depth` ranks, and the ranks that have the same place in theirs. Collective.
"""
function grid(group::Group, depth::Integer)
    return collectively((group,)) do
        pipeline, replicas = Ref(C_NULL), Ref(C_NULL)
        gw_group_grid(group, depth, pipeline, replicas)
        (; pipeline=Group(Reference(pipeline[])), replicas=Group(Reference(replicas[])))
    end
end

"""
    shrink(group) -> Group

The ranks of `group` that are still there, in their old order. `group` may have failed, and takes no
more work afterwards. Collective over the survivors.
"""
shrink(group::Group) = Group(collectively(() -> create(gw_group_shrink, group), (group,)))

"""
    close(group)
    close(context)

Waits until all ranks have finished their work in the group, or the context's `world`, then refuses
more. Collective, and optional: a rank may simply exit.
"""
function Base.close(group::Group)
    collectively(() -> gw_group_close(group), (group,))
    return nothing
end

"""
    abort(group, reason=nothing)
    abort(context, reason=nothing)

Fails the pending and later work of the group, or of all the context's, on every rank. Any task may
call it.
"""
function abort(group::Group, reason::Union{AbstractString,Nothing}=nothing)
    gw_group_abort(group, reason)
    return nothing
end
