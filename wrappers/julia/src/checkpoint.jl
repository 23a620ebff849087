"""
    Checkpoint(group=default_context().world)

Describe once what belongs in a checkpoint, then [`save`](@ref) or [`load!`](@ref) it as often as
needed. `group` is every rank that holds a part of the model. An entry's key is its prefix and name.
Ranks that add the same key hold copies of one thing, so give each stage its own prefix.
"""
struct Checkpoint <: Member
    reference::Reference
    groups::Vector{Group}

    function Checkpoint(group::Group=default_context().world)
        return new(create(gw_checkpoint_create, group), own(group))
    end
end

"""
    add_parameters!(checkpoint, parameters, prefix="") -> checkpoint

Adds the weights of a list.
"""
function add_parameters!(checkpoint::Checkpoint, parameters::Parameters, prefix::Name="")
    gw_checkpoint_add_parameters(checkpoint, prefix, parameters)
    return checkpoint
end

"""
    add_optimizer!(checkpoint, optimizer, prefix="optimizer.") -> checkpoint

Adds masters, moments, step counts, hyperparameters and the loss scale.
"""
function add_optimizer!(checkpoint::Checkpoint, optimizer::Optimizer, prefix::Name="optimizer.")
    gw_checkpoint_add_optimizer(checkpoint, prefix, optimizer)
    return checkpoint
end

"""
    add_tensor!(checkpoint, key, array) -> checkpoint

Adds an array with no gaps, or all arrays of a tree, such as batch norms' statistics, under `key`
and their paths. Loading writes to them in place.
"""
function add_tensor!(checkpoint::Checkpoint, key::Name, @nospecialize(tree))
    arrays = arrays_of(tree, String(key))
    isempty(arrays) && !(tree isa Union{NamedTuple,Tuple}) &&
        throw(ArgumentError("\"$key\" holds no array: use set_value! for anything else"))
    for (path, array) in arrays
        naming("entry", path) do
            with_tensor(tensor -> gw_checkpoint_add_tensor(checkpoint, path, tensor), array)
        end
    end
    return checkpoint
end

"""
    set_value!(checkpoint, key, value) -> checkpoint

Sets a string of the caller's own, such as the position in the data.
"""
function set_value!(checkpoint::Checkpoint, key::Name, value::AbstractString)
    gw_checkpoint_set_value(checkpoint, key, value)
    return checkpoint
end

"""
    value(checkpoint, key) -> Union{String,Nothing}

A value that was set or loaded.
"""
function value(checkpoint::Checkpoint, key::Name)
    borrowing(checkpoint) do address
        plain(output(gw_checkpoint_get_value, Cstring, address, key))
    end
end

"""
    save(checkpoint, folder)

Saves to a folder that all ranks can reach. A checkpoint that is there stays whole until the new one
is. Collective.
"""
function save(checkpoint::Checkpoint, folder::AbstractString)
    yielding(() -> gw_checkpoint_save(checkpoint, folder), checkpoint.groups)
    return nothing
end

"""
    load!(checkpoint, folder) -> checkpoint

Loads what was added, and all values, whatever the ranks or language that saved them. A refused load
changes nothing. Collective.
"""
function load!(checkpoint::Checkpoint, folder::AbstractString)
    yielding(() -> gw_checkpoint_load(checkpoint, folder), checkpoint.groups)
    return checkpoint
end
