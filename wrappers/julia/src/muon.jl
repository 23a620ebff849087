# The library sees an (out, in) matrix as [in, out]. It orthogonalises that alike, but would scale
# it by sqrt(max(1, in / out)). So a Muon group is several of the library's: an empty head with the
# user's hyperparameters, and a subgroup for each size, whose learning rate makes up for that.

function add_muon_group!(optimizer::Optimizer, options::gw_rule_options, indices::Vector{Int32})
    parameters = optimizer.parameters
    # No group can be taken back, so whatever is refused must be refused before the first.
    Optimizer(trial -> add_library_group!(trial, options, indices), parameters;
              shard=optimizer.sharded)
    for index in indices
        index in optimizer.members &&
            throw(ArgumentError("parameter \"$(parameters.names[index+1])\" is in a group already"))
    end

    head = add_library_group!(optimizer, options, Int32[])
    # All ranks must make the same groups, so each local parameter has its own.
    kind(index) = index in parameters.local_indices ? index : parameters.layouts[index+1].size
    for each in unique(kind, sort(indices))
        size, alike = parameters.layouts[each+1].size, filter(it -> kind(it) == kind(each), indices)
        number = add_library_group!(optimizer, options, alike)
        push!(optimizer.subgroups, Subgroup(number, head, size))
    end
    return head
end

# sqrt(max(1, out / in)) over sqrt(max(1, in / out)). Filters reach the library as it expects them.
function correction(options::gw_rule_options, size::Vector{Int})
    given = options.matrix_dimensions
    is_matrix = length(size) == 2 || given == 2 || (given == 0 && length(size) == 3)
    return is_matrix && options.match_rms_adamw == 0 && !(0 in size) ? sqrt(size[1] / size[2]) : 1.0
end

# They are corrected only during a step, since a checkpoint needs the same values on every rank, and
# local parameters may differ in size.
function update_subgroups!(optimizer::Optimizer; corrected::Bool=false)
    for subgroup in optimizer.subgroups
        options = gw_rule_options()
        gw_optimizer_get_rule(optimizer, subgroup.head, options)
        factor = corrected ? correction(options, subgroup.size) : 1.0
        options.learning_rate *= factor
        options.weight_decay /= factor  # the decay is their product
        gw_optimizer_set_rule(optimizer, subgroup.number, options)
    end
end
