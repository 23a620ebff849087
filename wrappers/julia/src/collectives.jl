const Counts = Union{AbstractVector{<:Integer},Nothing}

# The `ranks` argument, then an array or null for each list.
function per_rank(group::Group, lists::Counts...)
    for counts in lists
        counts === nothing || length(counts) == group.size ||
            throw(ArgumentError("there are $(length(counts)) counts for $(group.size) ranks"))
    end
    arrays = map(counts -> counts === nothing ? nothing : collect(Int64, counts), lists)
    return (all(isnothing, lists) ? 0 : group.size, arrays...)
end

function in_place(call, group::Group, wait::Bool, array, arguments...)
    with_tensor(array) do tensor
        start(call, (group,), wait, array, group, tensor, arguments..., GW_STREAM_NONE)
    end
end

function between(call, group::Group, wait::Bool, input, output, arguments...)
    with_tensor(input) do source
        with_tensor(output) do target
            start(call, (group,), wait, output, group, source, target, arguments..., GW_STREAM_NONE)
        end
    end
end

"""
    all_reduce!(group, array, reduction=:sum; wait=true)

Combines `array` across ranks, in place, by `:sum`, `:mean`, `:min` or `:max`. All end with the same
bits. A [`SparseTensor`](@ref) gets new, merged rows.
"""
function all_reduce!(group::Group, array::ArrayLike, reduction::Name=:sum; wait::Bool=true)
    return in_place(gw_all_reduce, group, wait, array, code_of(:gw_reduction, reduction))
end

"""
    reduce_scatter!(group, input, output, reduction=:sum; counts=nothing, wait=true)

Combines `input` across ranks, and leaves one part of the result in each rank's `output`.
"""
function reduce_scatter!(group::Group, input::ArrayLike, output::ArrayLike, reduction::Name=:sum;
                         counts::Counts=nothing, wait::Bool=true)
    code = code_of(:gw_reduction, reduction)
    return between(gw_reduce_scatter, group, wait, input, output, code, per_rank(group, counts)...)
end

"""
    all_gather!(group, input, output; counts=nothing, wait=true)

Joins every rank's `input` in `output`, in rank order: vectors become the columns of a matrix.
"""
function all_gather!(group::Group, input::ArrayLike, output::ArrayLike; counts::Counts=nothing,
                     wait::Bool=true)
    return between(gw_all_gather, group, wait, input, output, per_rank(group, counts)...)
end

"""
    all_to_all!(group, input, output; input_counts=nothing, output_counts=nothing, wait=true)

Sends one part of `input` to each rank, and puts what each sent in its part of `output`.
"""
function all_to_all!(group::Group, input::ArrayLike, output::ArrayLike;
                     input_counts::Counts=nothing, output_counts::Counts=nothing, wait::Bool=true)
    counts = per_rank(group, input_counts, output_counts)
    return between(gw_all_to_all, group, wait, input, output, counts...)
end

"""
    broadcast!(group, array, root=0; wait=true)
    broadcast!(parameters, root=0; wait=true)

Copies rank `root`'s array, or all its weights but local ones, to every other rank's.
"""
function broadcast!(group::Group, array::ArrayLike, root::Integer=0; wait::Bool=true)
    return in_place(gw_broadcast, group, wait, array, root)
end

"""
    barrier(group; wait=true)

Completes once every rank has started it.
"""
barrier(group::Group; wait::Bool=true) = start(gw_barrier, (group,), wait, nothing, group)

"""
    named_barrier!(group, name, flags=nothing; wait=true) -> flags

A barrier at which ranks that give another `name`, of up to 31 bytes, get a `MismatchError` that
quotes both. `flags`, an array of up to 64 `Int64`s, become the largest of all ranks'.
"""
function named_barrier!(group::Group, name::Name, flags::Union{ArrayLike,Nothing}=nothing;
                        wait::Bool=true)
    with_tensor(flags) do tensor
        start(gw_named_barrier, (group,), wait, flags, group, name, tensor)
    end
end
