# Turns a tree of gradients into the arrays of one call.

struct Batch
    parameters::Parameters
    indices::Vector{Int32}
    tensors::Vector{Reference}
    addresses::Vector{Address}
    absent::Vector{Int32}
    copied::Vector{String}
end

Base.show(io::IO, batch::Batch) = print(io, "Gradwire.Batch(", length(batch.indices), " gradients)")

function gather_gradients(parameters::Parameters, given::Vector{Pair{String,Any}}, may_copy::Bool)
    made = Batch(parameters, Int32[], Reference[], Address[], Int32[], String[])
    seen = Set{Address}()
    for (path, leaf) in given
        if leaf isa ArrayLike
            index = index_of(parameters, path)
            array = may_copy ? conform(leaf, path, parameters.layouts[index+1], seen) : leaf
            reference = own_tensor(path, array).reference::Reference
            array === leaf || push!(made.copied, path)
            push!(made.indices, index)
            push!(made.tensors, reference)
            push!(made.addresses, reference.address)
        elseif leaf === nothing
            append!(made.absent, indices_at(parameters, path))
        elseif !isempty(indices_at(parameters, path))
            throw(ArgumentError("the gradient of \"$path\" is $leaf, not an array or nothing"))
        end
    end
    return made
end

"""
    batch(parameters, gradients)

Wraps a tree of gradients once, for arrays that are filled anew in each step. Whatever takes
gradients takes the result, in one foreign call. Nothing is copied, so each must be laid out as its
weights.
"""
batch(parameters::Parameters, @nospecialize(gradients)) =
    gather_gradients(parameters, leaves(gradients), false)

# Differentiation also gives lazy and transposed arrays, and one array for two parameters, which
# could not hold both averages. Those are copied.
function conform(gradient::AbstractArray{T}, name::String, weights::Layout,
                 seen::Set{Address}) where {T}
    collect(Int, size(gradient)) == weights.size || throw(ArgumentError("parameter \"$name\" has " *
        "size $(Tuple(weights.size)), but its gradient has size $(size(gradient))"))
    if is_strided(gradient) && has_strides(weights, Layout(gradient).strides)
        address = Address(pointer(gradient))
        address in seen || (push!(seen, address); return gradient)
    end
    return invokelatest(copyto!, lay_out(Vector{T}(undef, length(gradient)), weights), gradient)
end

conform(tensor::AnyTensor, ::String, ::Layout, ::Set{Address}) = tensor

function with_batch(body, parameters::Parameters, @nospecialize(gradients))
    if gradients isa Batch
        gradients.parameters === parameters ||
            throw(ArgumentError("the batch was made for another parameter list"))
        return GC.@preserve gradients body(gradients)
    end
    made = gather_gradients(parameters, leaves(gradients), true)
    try
        return body(made)
    finally
        foreach(release!, made.tensors)
    end
end

# Makes a call that takes a null tensor for each absent gradient.
function replace_gradients!(call, parameters::Parameters, @nospecialize(gradients), arguments...)
    with_batch(parameters, gradients) do given
        indices = [given.indices; given.absent]
        addresses = [given.addresses; fill(C_NULL, length(given.absent))]
        call(parameters, length(indices), indices, addresses, arguments...)
    end
    return parameters
end

"""
    set_gradients!(parameters, gradients) -> parameters

Sets what optimizers read, until it is set again, for parameters with no reducer. `gradients` is a
tree like that of the weights, or a part of one, in which `nothing` means none. One that is lazy,
laid out unlike its weights, or given twice is copied; a [`batch`](@ref) never is.
"""
set_gradients!(parameters::Parameters, @nospecialize(gradients)) =
    replace_gradients!(gw_parameters_set_gradients, parameters, gradients)

"""
    place_gradients!(parameters, gradients, placement) -> parameters

Like [`set_gradients!`](@ref), also between a reducer's windows. They are `:replicated` if they are
the same on every rank, and `:partial` if they are yet to be averaged: a step refuses those.
"""
function place_gradients!(parameters::Parameters, @nospecialize(gradients), placement::Name)
    code = code_of(:gw_placement, placement)
    return replace_gradients!(gw_parameters_place_gradients, parameters, gradients, nothing, code)
end
