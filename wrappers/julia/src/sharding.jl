"""
    Sharding(; group=default_context().world, ranks=group.size)

Weights of which several ranks hold one copy between them: each `ranks` consecutive ranks, or with
`:host` those of each host. Making one is collective.

Describe it with [`add_unit!`](@ref) and [`add_tensor!`](@ref), [`commit!`](@ref) it, and give its
tensors to [`add_sharded!`](@ref). Then a unit is [`gathered`](@ref) whenever it is needed.
`sharding.is_single_copy` says whether the `sharding.ranks` ranks of a copy map it in shared memory.
"""
struct Sharding <: Member
    reference::Reference
    groups::Vector{Group}
    ranks::Int
    is_single_copy::Bool
    units::Vector{Vector{Int}}  # the tensors of each
    unit_bytes::Vector{Int}
    layouts::Vector{Layout}
    table_units::Dict{Int,Int}

    function Sharding(; group::Group=default_context().world, ranks=group.size)
        ranks === :host || (ranks isa Integer && ranks > 0) ||
            throw(ArgumentError("ranks is $(repr(ranks)), but must be a count or :host"))
        options = defaults(gw_sharding_options_init, gw_sharding_options())
        assign!(options, (ranks=ranks === :host ? GW_EACH_HOST : ranks,))
        reference = collectively(() -> create(gw_sharding_create, group, options), (group,))
        info = gw_sharding_info()
        gw_sharding_describe(reference, info)
        return new(reference, own(group), info.ranks, info.is_single_copy != 0, [], [], [],
                   Dict{Int,Int}())
    end
end

details(sharding::Sharding) = "$(length(sharding.units)) units over $(sharding.ranks) ranks"

# The library's number for a place among `known`.
function number_of(kind::String, place::Integer, known::Vector)
    place in eachindex(known) && return Int32(place - 1)
    throw(ArgumentError("there is no $kind $place: the sharding has 1:$(length(known))"))
end

unit_number(sharding::Sharding, unit::Integer) = number_of("unit", unit, sharding.units)
tensor_number(sharding::Sharding, tensor::Integer) = number_of("tensor", tensor, sharding.layouts)

"""
    add_unit!(sharding, name) -> Int

Starts a unit, such as a layer, and returns its place. Errors call it `name`.
"""
function add_unit!(sharding::Sharding, name::Name)
    place = count_of(gw_sharding_add_unit, sharding, name) + 1
    push!(sharding.units, Int[])
    push!(sharding.unit_bytes, 0)
    return place
end

"""
    add_tensor!(sharding, T, size) -> Int

Adds an array to the newest unit, and returns its place among those of all units. Unless it is in a
single copy, `T` is floating-point.
"""
function add_tensor!(sharding::Sharding, T::Type, size::Dims)
    place = count_of(gw_sharding_add_tensor, sharding, form(T, size)..., nothing) + 1
    push!(last(sharding.units), place)
    sharding.unit_bytes[end] += sizeof(T) * prod(size)
    push!(sharding.layouts, column_major(collect(Int, size)))
    return place
end

"""
    commit!(sharding) -> sharding

Checks that all ranks added the same, and allocates it as zeros. No more can be added. Collective.
"""
function commit!(sharding::Sharding)
    collectively(() -> gw_sharding_commit(sharding), sharding.groups)
    return sharding
end

"""
    add_sharded!(parameters, name, sharding, tensor; sparse=false) -> Int

Like [`add!`](@ref), for a tensor of a committed sharding. Only an optimizer with `shard=true` can
step it. A table's gradients are always sparse, and go to an [`Accumulator`](@ref). Another tensor
can be `sparse`, or have a reducer, only if all ranks map a single copy.
"""
function add_sharded!(parameters::Parameters, name::Name, sharding::Sharding, tensor::Integer;
                      sparse::Bool=false)
    number, layout = tensor_number(sharding, tensor), sparse ? GW_SPARSE : GW_DENSE
    index = output(gw_parameters_add_sharded, Int32, parameters, name, sharding, number, layout)
    return register!(parameters, index, String(name), sharding.layouts[tensor])
end
