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
    add_optimizer!(checkpoint, optimizer, prefix="optimizer."; names=nothing) -> checkpoint

Adds masters, moments, step counts, hyperparameters and the loss scale. With `names`, parameter `i`
of its list is saved and loaded under `names[i]`, or left out if that is `nothing`.
"""
function add_optimizer!(checkpoint::Checkpoint, optimizer::Optimizer, prefix::Name="optimizer.";
                        names::Union{AbstractVector,Tuple,Nothing}=nothing)
    if names === nothing
        gw_checkpoint_add_optimizer(checkpoint, prefix, optimizer)
        return checkpoint
    end
    texts = Any[argument(Cstring, name::Union{Name,Nothing}, "a name") for name in names]
    GC.@preserve texts begin
        pointers = Cstring[text isa String ? pointer(text) : text for text in texts]
        gw_checkpoint_add_optimizer_as(checkpoint, prefix, optimizer, length(pointers), pointers)
    end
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

"""
    CheckpointReader(folder, group=default_context().world)

A saved checkpoint, held open: later saves to its folder do not change what it gives. Look at its
[`tensors`](@ref) and each [`value`](@ref), then [`load!`](@ref) from it. Making one is collective.
"""
struct CheckpointReader <: Handle
    reference::Reference

    function CheckpointReader(folder::AbstractString, group::Group=default_context().world)
        return new(yielding(() -> create(gw_checkpoint_reader_create, group, folder), (group,)))
    end
end

"""
    tensors(reader) -> Dict

`(; eltype, size, is_state)` for each saved key. The size is that of the whole array, even if it was
saved in slices, and `is_state` says whether it is an optimizer's.
"""
function tensors(reader::CheckpointReader)
    found = Dict{String,@NamedTuple{eltype::Type, size::Dims, is_state::Bool}}()
    saved = gw_saved_tensor()
    borrowing(reader) do address
        for index in 0:count_of(gw_checkpoint_reader_count, address)-1
            gw_checkpoint_reader_describe(address, index, saved)
            found[plain(saved.key)] = (eltype=ELEMENT_TYPES[saved.dtype],
                                       size=Tuple(from_library(saved.shape, saved.dimensions)),
                                       is_state=saved.is_state != 0)
        end
    end
    return found
end

"""
    value(reader, key) -> Union{String,Nothing}

A saved value.
"""
function value(reader::CheckpointReader, key::Name)
    borrowing(reader) do address
        plain(output(gw_checkpoint_reader_get_value, Cstring, address, key))
    end
end

"""
    load!(checkpoint, reader) -> checkpoint

Loads from a checkpoint that is open. A reader serves any number of loads. Collective.
"""
function load!(checkpoint::Checkpoint, reader::CheckpointReader)
    yielding(() -> gw_checkpoint_read(checkpoint, reader), checkpoint.groups)
    return checkpoint
end
