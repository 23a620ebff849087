# Nested NamedTuples, as Flux and Lux hold weights and gradients. A leaf's name is its path, such as
# "layers.1.weight". Nothing here is compiled again for each shape of tree.

below(path::String, @nospecialize(key)) = isempty(path) ? string(key) : string(path, '.', key)

# What a layer holds beside its arrays: sizes, flags and activation functions.
is_setting(@nospecialize(node)) = node isa Union{Number,Name} || Base.issingletontype(typeof(node))

# The order of a hash table need not be the same on every rank.
sorted_keys(table::AbstractDict) = sort!(collect(keys(table)); by=string)

Base.@nospecializeinfer function leaves(@nospecialize(tree), path::String="")
    found = Pair{String,Any}[]
    gather_leaves!(found, tree, path)
    return found
end

Base.@nospecializeinfer function gather_leaves!(found::Vector{Pair{String,Any}},
                                                @nospecialize(node), path::String)
    if node isa Union{NamedTuple,Tuple}
        for i in 1:nfields(node)
            gather_leaves!(found, getfield(node, i), below(path, fieldname(typeof(node), i)))
        end
    elseif node isa Pair
        gather_leaves!(found, node.second, below(path, node.first))
    elseif node isa AbstractDict
        for key in invokelatest(sorted_keys, node)
            gather_leaves!(found, node[key], below(path, key))
        end
    elseif node isa AbstractVector && !(eltype(node) <: Number)
        for (i, child) in enumerate(node)
            child isa Number && throw(ArgumentError(
                "\"$path\" is a $(typeof(node)), but numbers need an array of one concrete type"))
            gather_leaves!(found, child, child isa Pair ? path : below(path, i))
        end
    elseif node isa ArrayLike || is_setting(node)
        push!(found, Pair{String,Any}(path, node))
    else
        # It may hold arrays, which must not be passed over in silence.
        throw(ArgumentError("\"$path\" is a $(nameof(typeof(node))), but a tree holds arrays in " *
                            "NamedTuples, Tuples, Vectors, Pairs and Dicts"))
    end
    return nothing
end

arrays_of(@nospecialize(tree), path::String="") =
    filter!(leaf -> leaf.second isa ArrayLike, leaves(tree, path))
