"""
    Parameters(weights; sparse=(), group=default_context().world, wire_dtype=Float32)
    Parameters(; group=default_context().world, wire_dtype=Float32)

The named weights of a model that every rank of `group` holds a copy of. Optimizers update the
arrays in place.

`weights` is a tree: arrays in nested NamedTuples, Tuples, Vectors, Pairs or Dicts, in the order of
the forward pass. Each is named by its path, such as `"layers.1.weight"`. Numbers, functions and
`nothing` are passed over. Those named in `sparse` take [`SparseTensor`](@ref) gradients. This form
is collective; the second makes an empty list for [`add!`](@ref) and [`commit!`](@ref).

A key is a parameter's name, or its place in `keys(parameters)`. Where a call takes several, the
path of a subtree stands for all that it holds.

With `wire_dtype=Core.BFloat16` on all ranks, dense `Float32` gradients cross between hosts in that
type. They are still summed in `Float32`, and all ranks get the same bits.
"""
mutable struct Parameters <: Member
    const reference::Reference
    const groups::Vector{Group}  # its own, then the holders of tied weights
    const names::Vector{String}
    const layouts::Vector{Layout}
    const by_name::Dict{String,Int32}  # indices are the library's, from 0
    const by_subtree::Dict{String,Vector{Int32}}
    const local_indices::BitSet
    committed::Int
    has_reader::Bool  # of its gradients: an optimizer, or a caller of `gradient`

    function Parameters(; group::Group=default_context().world, wire_dtype::Type=Float32)
        reference = create(gw_parameters_create, group)
        gw_parameters_set_wire_dtype(reference, dtype_of(wire_dtype))
        return new(reference, own(group), String[], Layout[], Dict{String,Int32}(),
                   Dict{String,Vector{Int32}}(), BitSet(), 0, false)
    end
end

const Key = Union{Name,Integer}

function Parameters(@nospecialize(weights); sparse=(), group::Group=default_context().world,
                    wire_dtype::Type=Float32)
    tables = sparse isa Name ? [String(sparse)] : String[String(name) for name in sparse]
    return list_of(arrays_of(weights), tables, group, wire_dtype)
end

function list_of(arrays::Vector{Pair{String,Any}}, tables::Vector{String}, group::Group,
                 @nospecialize(wire_dtype::Type))
    isempty(arrays) && throw(ArgumentError("the weights hold no array"))
    isempty(arrays[1].first) &&
        throw(ArgumentError("the weights are one array with no name: put it in a NamedTuple"))
    for name in tables
        any(leaf -> leaf.first == name, arrays) ||
            throw(ArgumentError("sparse names \"$name\", which is not among the weights"))
    end
    parameters = Parameters(; group, wire_dtype)
    for (name, array) in arrays
        add!(parameters, name, array; sparse=name in tables)
    end
    return commit!(parameters)
end

Base.length(parameters::Parameters) = length(parameters.names)
Base.keys(parameters::Parameters) = copy(parameters.names)
details(parameters::Parameters) = "$(length(parameters)) arrays"
group_of(member::Member) = first(member.groups)

"""
    add!(parameters, name, weights; sparse=false) -> Int

Adds an array of floats with no gaps, which may be transposed or permuted, and returns its place.
"""
function add!(parameters::Parameters, name::Name, @nospecialize(weights::ArrayLike);
              sparse::Bool=false)
    return add_with!(gw_parameters_add, parameters, name, weights, sparse)
end

"""
    add_local!(parameters, name, weights; sparse=false) -> Int

Like [`add!`](@ref), for weights that are each rank's own, such as an expert: names and sizes may
differ. They are never broadcast, reduced or sharded, and every rank's count in a gradient norm.
Their gradients go to [`set_gradients!`](@ref).
"""
function add_local!(parameters::Parameters, name::Name, @nospecialize(weights::ArrayLike);
                    sparse::Bool=false)
    place = add_with!(gw_parameters_add_local, parameters, name, weights, sparse)
    push!(parameters.local_indices, place - 1)
    return place
end

function add_with!(call, parameters::Parameters, name::Name, @nospecialize(weights), sparse::Bool)
    text, layout = String(name), sparse ? GW_SPARSE : GW_DENSE
    return scoped(own_tensor(text, weights)) do tensor
        index = output(call, Int32, parameters, text, tensor, layout)
        register!(parameters, index, text, Layout(tensor))
    end
end

# Records the parameter that the library has just added, and returns its place.
function register!(parameters::Parameters, index::Int32, text::String, layout::Layout)
    push!(parameters.layouts, layout)
    push!(parameters.names, text)
    parameters.by_name[text] = index
    for dot in pushfirst!(filter!(>(1), findall('.', text)), 1)
        push!(get!(Vector{Int32}, parameters.by_subtree, text[1:prevind(text, dot)]), index)
    end
    return index + 1
end

own_tensor(name::String, @nospecialize(array)) =
    naming(() -> Tensor(array), "parameter", name)::Tensor
own_tensor(::String, tensor::AnyTensor) = typeof(tensor)(retain(tensor))

"""
    commit!(parameters) -> parameters

Checks that all ranks added the same, and makes it usable. Collective.
"""
function commit!(parameters::Parameters)
    collectively(() -> gw_parameters_commit(parameters), (group_of(parameters),))
    parameters.committed = length(parameters)
    return parameters
end

function broadcast!(parameters::Parameters, root::Integer=0; wait::Bool=true)
    groups, arguments = (group_of(parameters),), (parameters, root, GW_STREAM_NONE)
    return start(gw_parameters_broadcast, groups, wait, parameters, arguments...)
end

function index_of(parameters::Parameters, name::Name)
    return get(parameters.by_name, String(name)) do
        throw(ArgumentError("there is no parameter named \"$name\""))
    end
end

function index_of(parameters::Parameters, place::Integer)
    1 <= place <= length(parameters) && return Int32(place - 1)
    throw(ArgumentError("there is no parameter $place: the list has 1:$(length(parameters))"))
end

# The parameter with this name, or else those below this path.
function indices_at(parameters::Parameters, path::String)
    haskey(parameters.by_name, path) && return [parameters.by_name[path]]
    return get(parameters.by_subtree, path, Int32[])
end

function indices_of(parameters::Parameters, key::Key)
    found = key isa Name ? indices_at(parameters, String(key)) : Int32[]
    return isempty(found) ? [index_of(parameters, key)] : found
end

indices_of(parameters::Parameters, keys) =
    Int32[index for key in keys for index in indices_of(parameters, key::Key)]

"""
    gradient(parameters, key)

A parameter's gradient as optimizers will see it: an array, a [`SparseTensor`](@ref) or `nothing`.
"""
function gradient(parameters::Parameters, key::Key)
    parameters.has_reader = true
    return adopt(create_optional(gw_parameters_gradient, parameters, index_of(parameters, key)))
end

"""
    checksums(parameters, keys=all; gradients=false, sample=0) -> Vector{UInt64}

Those of the weights, then with `gradients` of those too, for ranks to compare. They are 0 for a
local parameter, and for a gradient that is absent or sharded. A `sample` other than 0 chooses about
1 part in 512 of a large model to read, and any 512 samples in a row cover all of it.
"""
function checksums(parameters::Parameters, keys=1:length(parameters); gradients::Bool=false,
                   sample::Integer=0)
    indices = indices_of(parameters, keys)
    of_weights = zeros(UInt64, length(indices))
    of_gradients = gradients ? copy(of_weights) : nothing
    gw_parameters_checksums(parameters, length(indices), indices, sample, GW_STREAM_NONE,
                            of_weights, of_gradients)
    return append!(of_weights, something(of_gradients, ()))
end

"""
    tie!(parameters, key, holders) -> parameters

Says that each rank of the group `holders`, one in each of several stages, has a copy of it.
"""
function tie!(parameters::Parameters, key::Key, holders::Group)
    gw_parameters_tie(parameters, index_of(parameters, key), holders)
    append!(parameters.groups, own(holders))
    return parameters
end

"""
    sum_tied!(parameters) -> parameters

Sums each tied gradient over its holders. Call it once a step, after any reducer. Collective.
"""
function sum_tied!(parameters::Parameters)
    collectively(() -> gw_parameters_sum_tied(parameters, GW_STREAM_NONE), parameters.groups[2:end])
    return parameters
end
