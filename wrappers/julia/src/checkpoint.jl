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
    save(checkpoint, folder; wait=true) -> Union{Nothing,Request}

Saves to a folder that all ranks can reach. A checkpoint that is there stays whole until the new one
is. Collective.

With `wait=false` it returns a [`Request`](@ref) once this rank's part has been copied, and a thread
writes the copy, so training may go on. The request may be dropped. A failure that no wait has
thrown is thrown by the context's next save, load or [`latest_checkpoint`](@ref), or else fails the
process as it exits.
"""
function save(checkpoint::Checkpoint, folder::AbstractString; wait::Bool=true)
    wait || return start_save(gw_checkpoint_save_in_background, checkpoint, folder)
    yielding(() -> gw_checkpoint_save(checkpoint, folder), checkpoint.groups)
    return nothing
end

# Unlike other calls that give a request, these wait for every rank first.
function start_save(call, checkpoint::Checkpoint, arguments...)
    reference = yielding(() -> create(call, checkpoint, arguments...), checkpoint.groups)
    return Request(reference::Reference, true)
end

"""
    save_numbered(checkpoint, parent, number; keep=nothing, wait=true) -> Union{Nothing,Request}

[`save`](@ref) to `parent/step-NUMBER`, making `parent` if need be. Once that is whole, those with
lower numbers are removed until `keep` are left, counting this one. `nothing` keeps all. Collective.
"""
function save_numbered(checkpoint::Checkpoint, parent::AbstractString, number::Integer;
                       keep::Union{Integer,Nothing}=nothing, wait::Bool=true)
    keep === nothing || keep >= 1 ||
        throw(ArgumentError("keep is $keep, but must be 1 or more, or nothing for all"))
    arguments = (checkpoint, parent, number, something(keep, 0))
    wait || return start_save(gw_checkpoint_save_numbered, arguments...)
    yielding(() -> gw_checkpoint_save_numbered(arguments..., nothing), checkpoint.groups)
    return nothing
end

"""
    latest_checkpoint(parent, group=default_context().world) -> Union{String,Nothing}

The folder of the latest whole checkpoint that [`save_numbered`](@ref) has made in `parent`, which
need not exist. It first waits for a save in the background. Collective.
"""
function latest_checkpoint(parent::AbstractString, group::Group=default_context().world)
    number = yielding(() -> output(gw_checkpoint_find_latest, Int64, group, parent), (group,))
    return number::Int64 < 0 ? nothing : joinpath(parent, "step-$number")
end

"""
    allow_new_rows!(checkpoint) -> checkpoint

Lets loads fill only the start of an array whose last dimension has grown, such as a table with more
rows. The rest keeps its weights, and gets an optimizer's initial state.
"""
function allow_new_rows!(checkpoint::Checkpoint)
    gw_checkpoint_allow_new_rows(checkpoint)
    return checkpoint
end

"""
    load!(checkpoint, folder) -> checkpoint

Loads what was added, and all values, whatever the ranks, language or floating types that saved
them. A refused load changes nothing. Collective.
"""
function load!(checkpoint::Checkpoint, folder::AbstractString)
    yielding(() -> gw_checkpoint_load(checkpoint, folder), checkpoint.groups)
    return checkpoint
end

"""
    CheckpointReader(folder, group=default_context().world)

A saved checkpoint, held open: later saves to its folder do not change what it gives. Look at its
[`tensors`](@ref) and each [`value`](@ref), then [`load!`](@ref) from it. Making one is collective.
As for a load, `folder` may also be a plain safetensors file, an index of several, or the folder
that has one of those.

`reader.info` is `(; version, files, bytes, values)`: the fields of [`Native.gw_checkpoint_reader_info`](@ref).
"""
struct CheckpointReader <: Handle
    reference::Reference
    info::NamedTuple

    function CheckpointReader(folder::AbstractString, group::Group=default_context().world)
        reference = yielding(() -> create(gw_checkpoint_reader_create, group, folder), (group,))
        return new(reference, described(gw_checkpoint_reader_describe, gw_checkpoint_reader_info(), reference))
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
            gw_checkpoint_reader_get(address, index, saved)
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
    saved_values(reader) -> Dict{String,String}

Every saved value, by key.
"""
function saved_values(reader::CheckpointReader)
    found = Dict{String,String}()
    borrowing(reader) do address
        for index in 0:reader.info.values-1
            key = plain(output(gw_checkpoint_reader_value_key, Cstring, address, index))
            found[key] = plain(output(gw_checkpoint_reader_get_value, Cstring, address, key))
        end
    end
    return found
end

"""
    verify(reader)

Reads all of the checkpoint, on this rank alone, and throws a [`CorruptError`](@ref) if any of it is
damaged.
"""
function verify(reader::CheckpointReader)
    yielding(() -> gw_checkpoint_reader_verify(reader), ())
    return nothing
end

"""
    export_weights(reader, folder; dtype=nothing, max_file_bytes=5_000_000_000)

Writes the whole weights, without optimizer state, as plain safetensors files with Hugging Face's
names. Floating arrays become `dtype`, if it is given, and more than `max_file_bytes` is split into
files with an index. It runs on this rank alone, in memory that does not grow with the arrays.
"""
function export_weights(reader::CheckpointReader, folder::AbstractString;
                        dtype::Union{Type,Nothing}=nothing,
                        max_file_bytes::Union{Integer,Nothing}=nothing)
    options = defaults(gw_export_options_init, gw_export_options())
    assign!(options, (; max_file_bytes, dtype=dtype === nothing ? nothing : dtype_of(dtype)))
    yielding(() -> gw_checkpoint_reader_export(reader, folder, options), ())
    return nothing
end

"""
    load!(checkpoint, reader) -> checkpoint

Loads from a checkpoint that is open. A reader serves any number of loads. Collective.
"""
function load!(checkpoint::Checkpoint, reader::CheckpointReader)
    yielding(() -> gw_checkpoint_read(checkpoint, reader), checkpoint.groups)
    return checkpoint
end
