# Tables that are split by row and looked up. The library counts their ids and offsets from 0.

"""
    add_table!(sharding, name, T, (width, rows)) -> Int

Adds a table of floats that is split by row, and returns its place as a tensor. A row is a column of
the matrix. The sharding must hold one copy over all its ranks.

The table is a unit of its own, `sharding.table_units[table]`, and gathering that makes all of it.
"""
function add_table!(sharding::Sharding, name::Name, T::Type, size::Dims)
    length(size) == 2 ||
        throw(ArgumentError("a table has a width and rows, but its size is $size"))
    place = count_of(gw_sharding_add_table, sharding, name, dtype_of(T), to_library(size)...,
                     nothing) + 1
    push!(sharding.units, [place])
    push!(sharding.unit_bytes, 2 * sizeof(T) * prod(size))  # the shards, and then all in order
    push!(sharding.layouts, column_major(collect(Int, size)))
    sharding.table_units[place] = length(sharding.units)
    return place
end

# Unchecked, since only the library's check tells the other ranks.
zero_based(number::Integer) = clamp(number, Int64) - 1
zero_based(numbers::AbstractArray{<:Integer}) =
    map!(zero_based, Array{Int64}(undef, size(numbers)), numbers)
zero_based(::Nothing) = nothing

# The library's refusals of ids, offsets and rows. Each group is a number that counts from 0.
const ZERO_BASED_REFUSALS = (
    r"\bid (-?\d+) on rank \d+ is out of range",
    r"\boffset (\d+) of rank \d+'s look-up .* is (-?\d+), but must be from (\d+) to (\d+)",
    r"\bcannot take .* from row (-?\d+) on",
)

function recounted(message::String)
    for pattern in ZERO_BASED_REFUSALS
        found = match(pattern, message)
        found === nothing && continue
        for (text, at) in Iterators.reverse(collect(zip(found.captures, found.offsets)))
            message = string(message[1:prevind(message, at)], parse(Int64, text) + 1,
                             message[at+length(text):end])
        end
    end
    return message
end

# Makes an error of `body` show them as they were given, on whichever rank that was.
function counting_from_one(@nospecialize(body))
    try
        return body()
    catch error
        error isa ArgumentError || rethrow()
        rethrow(ArgumentError(recounted(error.msg)))
    end
end

"""
    write_rows!(sharding, table, first, values, root=0) -> sharding

Sets a table's rows from `first` on to the columns of rank `root`'s `values`, so that it can be
filled a slice at a time. Other ranks' are ignored, and may be `nothing`. Collective.
"""
function write_rows!(sharding::Sharding, table::Integer, first::Integer,
                     @nospecialize(values::Union{ArrayLike,Nothing}), root::Integer=0)
    number, skipped = tensor_number(sharding, table), zero_based(first)
    with_tensor(contiguous(values)) do given
        write() = gw_sharding_write_rows(sharding, number, skipped, given, root, GW_STREAM_NONE)
        counting_from_one(() -> collectively(write, sharding.groups))
    end
    return sharding
end

"""
    own_rows(sharding, table) -> Vector{Int64}

The ids of this rank's rows of a table, ascending, which is the order of its optimizer state.
"""
function own_rows(sharding::Sharding, table::Integer)
    ids = create(gw_sharding_own_rows, sharding, tensor_number(sharding, table))
    return adopt_array(ids)::Vector{Int64} .+ 1
end

"""
    Lookup(sharding, table, ids, output; pooling=:none, offsets, include_last_offset=false,
           sample_weights, trains_sample_weights=false, padding_index, max_norm, norm_type=2,
           is_training=false)

Describes one look-up, which [`look_up!`](@ref) runs. Keep it for the backward pass. `ids`,
`offsets` and `padding_index` count from 1. The first two are copied now, and may be any integers.

`output` is a contiguous array that gets a column for each id, or with a `pooling` of `:sum`,
`:mean` or `:max` for each bag. Each of `offsets` starts a bag; without them, each column of `ids`
is one. Under `:sum`, `sample_weights` has a factor for each id. The other options are those of
[`Native.gw_lookup_options`](@ref).
"""
struct Lookup <: Handle
    reference::Reference
    has_max_norm::Bool

    function Lookup(sharding::Sharding, table::Integer,
                    @nospecialize(ids::AbstractArray{<:Integer}), @nospecialize(output::ArrayLike);
                    pooling::Name=:none,
                    offsets::Union{AbstractVector{<:Integer},Nothing}=nothing,
                    sample_weights::Union{ArrayLike,Nothing}=nothing,
                    padding_index::Union{Integer,Nothing}=nothing, others...)
        number = tensor_number(sharding, table)
        options = assign!(defaults(gw_lookup_options_init, gw_lookup_options()), values(others))
        options.pooling = code_of(:gw_pooling, pooling)
        if padding_index !== nothing
            known = 1:get(sharding.layouts[table].size, 2, 0)
            padding_index in known || throw(ArgumentError(
                "padding_index is $padding_index, but the table's rows are $known"))
            options.padding_index = padding_index - 1
        end
        arrays = Any[zero_based(ids), zero_based(offsets), contiguous(sample_weights), output]
        reference = with_tensors(arrays) do tensors...
            create(gw_lookup_create, sharding, number, tensors..., options)
        end
        return new(reference, options.max_norm > 0)
    end
end

"""
    look_up!(sharding, lookups...) -> sharding

Runs look-ups, or a vector of them, in one exchange, and fills their outputs. Ranks may pass
different ones, or none. Collective, but in a single copy only with a `max_norm`, which all ranks
must then have.

An id or offset out of range changes nothing, and a collective call throws on every rank. Otherwise,
with `is_training`, every rank gets it from the next [`finish!`](@ref) of tables, which this rank
must therefore call too.
"""
look_up!(sharding::Sharding, lookups::Lookup...) = look_up!(sharding, Lookup[lookups...])

function look_up!(sharding::Sharding, lookups::AbstractVector)
    given, addresses = collect(Lookup, lookups), Address[]
    is_local = sharding.is_single_copy && !any(lookup -> lookup.has_max_norm, given)
    try
        foreach(lookup -> push!(addresses, borrow(lookup)), given)
        run() = gw_sharding_look_up(sharding, length(addresses), addresses, GW_STREAM_NONE)
        counting_from_one(() -> collectively(run, is_local ? Group[] : sharding.groups))
    finally
        foreach(give_back, given[eachindex(addresses)])
    end
    return sharding
end

"""
    add_lookup!(accumulator, key, lookup, output_gradient) -> accumulator

Like [`add!`](@ref), for a look-up in a table, given the gradient of its output. Leave that alone
until [`finish!`](@ref): it is copied only if it is not contiguous.
"""
function add_lookup!(accumulator::Accumulator, key::Key, lookup::Lookup,
                     @nospecialize(output_gradient::ArrayLike))
    index = index_of(accumulator.parameters, key)
    with_tensor(contiguous(output_gradient)) do gradient
        gw_accumulator_add_lookup(accumulator, index, lookup, gradient)
    end
    return accumulator
end

"""
    gradients!(lookup, output_gradient; table, sample_weights) -> lookup

Fills this rank's gradients, before the table changes. `table` is a [`SparseTensor`](@ref) of the
table's type and size, and gets a row for each id. `sample_weights` is an array like the look-up's,
which needs `trains_sample_weights`. To train the table, [`add_lookup!`](@ref) sends much less.
"""
function gradients!(lookup::Lookup, @nospecialize(output_gradient::ArrayLike);
                    table::Union{SparseTensor,Nothing}=nothing,
                    sample_weights::Union{ArrayLike,Nothing}=nothing)
    with_tensors(Any[contiguous(output_gradient), table, sample_weights]) do tensors...
        gw_lookup_gradients(lookup, tensors..., GW_STREAM_NONE)
    end
    return lookup
end
