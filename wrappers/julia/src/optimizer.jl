"""
    Optimizer(parameters; max_gradient_norm, loss_scale, dynamic_loss_scale=false, growth_factor,
              backoff_factor, growth_interval, min_loss_scale, finite_check=:auto, max_skips,
              shard=false, stages)

Steps the groups given to [`add_group!`](@ref). Several may share a list. The options are those of
[`Native.gw_optimizer_options`](@ref), and all ranks pass the same.
"""
struct Optimizer <: Member
    reference::Reference
    groups::Vector{Group}
    parameters::Parameters
    sharded::Bool

    function Optimizer(parameters::Parameters; finite_check::Name=:auto,
                       stages::Union{Group,Nothing}=nothing, others...)
        options = defaults(gw_optimizer_options_init, gw_optimizer_options())
        assign!(options, values(others))
        options.finite_check = code_of(:gw_finite_check, finite_check)
        reference = borrowing(stages) do address
            options.stages = address
            create(gw_optimizer_create, parameters, options)
        end
        parameters.has_reader = true
        return new(reference, own(group_of(parameters), stages), parameters, options.shard != 0)
    end
end

"""
    add_group!(optimizer, rule, keys=all; hyperparameters...) -> Int

Adds parameters under `:adam`, `:adamw`, `:sparse_adam`, `:sgd`, `:adagrad`, `:rowwise_adagrad`,
`:lion` or `:muon`, and returns the group's number. The hyperparameters are those of
[`Native.gw_rule_options`](@ref); one that the rule lacks is refused. Collective if sharded.

`:muon` reads an array as Flux and Lux lay it out, and scales each matrix's update by
`sqrt(max(1, out / in))`:

| size                  | is                                                |
|:----------------------|:--------------------------------------------------|
| `(out, in)`           | one matrix, as in `Dense`                         |
| `(out, in, experts)`  | a stack of those                                  |
| `(k, k, ..., c, out)` | filters: one matrix, whose `in` is all but `out`  |

`matrix_dimensions=n` makes a matrix of the first `n` dimensions, and a stack of the rest. Two are
`(out, in)`, and more are filters, so those of a 1-D convolution need `matrix_dimensions=3`.
"""
function add_group!(optimizer::Optimizer, rule::Name, keys=1:length(optimizer.parameters);
                    given...)
    options = defaults(gw_rule_options_init, gw_rule_options(), code_of(:gw_rule, rule))
    options.transposed = options.rule == GW_MUON  # the library sees (out, in) as [in, out]
    assign!(options, values(given), :rule)
    indices = indices_of(optimizer.parameters, keys)
    return collectively(optimizer.sharded ? optimizer.groups : Group[]) do
        count_of(gw_optimizer_add_group, optimizer, options, length(indices), indices) + 1
    end
end

function rule_options(optimizer::Optimizer, group::Integer)
    options = gw_rule_options()
    try
        gw_optimizer_get_rule(optimizer, group - 1, options)
    catch error
        error isa ArgumentError || rethrow()
        rethrow(ArgumentError("the optimizer has no group $group"))
    end
    return options
end

"""
    rule(optimizer, group=1) -> Symbol

A group's update formula.
"""
rule(optimizer::Optimizer, group::Integer=1) =
    name_of(:gw_rule, rule_options(optimizer, group).rule)

"""
    hyperparameters(optimizer, group=1) -> NamedTuple

A group's hyperparameters, as [`set_hyperparameters!`](@ref) takes them.
"""
function hyperparameters(optimizer::Optimizer, group::Integer=1)
    fields = Base.structdiff(record(rule_options(optimizer, group)), NamedTuple{(:rule,)})
    flags = fields[(:maximize, :nesterov, :amsgrad, :match_rms_adamw, :transposed)]
    return merge(fields, map(!iszero, flags))
end

"""
    set_hyperparameters!(optimizer, group=1; hyperparameters...) -> optimizer

Changes some of a group's, as a learning-rate schedule does.
"""
function set_hyperparameters!(optimizer::Optimizer, group::Integer=1; given...)
    options = assign!(rule_options(optimizer, group), values(given), :rule)
    gw_optimizer_set_rule(optimizer, group - 1, options)
    return optimizer
end

"""
    step!(optimizer) -> optimizer

Unscales, checks, clips and updates. All ranks apply the step or all skip it. Collective.
"""
function step!(optimizer::Optimizer)
    # On the host, the library steps within the call even if it is asked for a request.
    collectively(() -> gw_optimizer_step(optimizer, GW_STREAM_NONE, nothing), optimizer.groups)
    return optimizer
end

"""
    report(optimizer) -> NamedTuple

What the last step did; before the first, the loss scale.

- `skipped`: whether it changed nothing
- `non_finite`: the name of the first parameter with such a gradient, or `nothing`
- `gradient_norm`: unscaled and before clipping, or `nothing` if it was not computed
- `loss_scale`: what to multiply the next loss by
- `steps_since_growth`, `skips_in_a_row`
"""
function report(optimizer::Optimizer)
    step = gw_step_report()
    gw_optimizer_report(optimizer, step)
    skipped = step.skipped != 0
    return (; skipped,
        non_finite=step.non_finite < 0 ? nothing : optimizer.parameters.names[step.non_finite+1],
        gradient_norm=isnan(step.gradient_norm) && !skipped ? nothing : step.gradient_norm,
        step.loss_scale, steps_since_growth=Int(step.steps_since_growth),
        skips_in_a_row=Int(step.skips_in_a_row))
end

"""
    set_loss_scale!(optimizer, loss_scale, steps_since_growth=0, skips_in_a_row=0) -> optimizer

Restores the loss scale and its counters.
"""
function set_loss_scale!(optimizer::Optimizer, loss_scale::Real, steps_since_growth::Integer=0,
                         skips_in_a_row::Integer=0)
    gw_optimizer_set_loss_scale(optimizer, loss_scale, steps_since_growth, skips_in_a_row)
    return optimizer
end

"""
    state(optimizer, key, name) -> AbstractArray

A writable view of a parameter's `:exp_avg`, `:exp_avg_sq`, `:max_exp_avg_sq`, `:momentum_buffer`,
`:sum` or `:master`. If the optimizer is sharded, it is this rank's slice, as a vector.
8-bit state is all in one vector of `Int32`, `:packed`: see [`get_state`](@ref).
"""
function state(optimizer::Optimizer, key::Key, name::Name)
    index = index_of(optimizer.parameters, key)
    return adopt_array(create(gw_optimizer_state, optimizer, index, name))
end

"""
    get_state(optimizer, key, name) -> AbstractArray

A copy of what [`state`](@ref) views, or would view if it had 32 bits.
"""
function get_state(optimizer::Optimizer, key::Key, name::Name)
    index = index_of(optimizer.parameters, key)
    return adopt_array(create(gw_optimizer_get_state, optimizer, index, name))
end

"""
    set_state!(optimizer, key, name, values) -> optimizer

Sets state from an array with the element type and size that [`get_state`](@ref) gives.
"""
function set_state!(optimizer::Optimizer, key::Key, name::Name, values::AbstractArray)
    index = index_of(optimizer.parameters, key)
    weights = optimizer.parameters.layouts[index+1]
    is_whole = !optimizer.sharded && collect(Int, size(values)) == weights.size
    given = is_whole ? conform(values, String(name), weights, Set{Address}()) : contiguous(values)
    with_tensor(tensor -> gw_optimizer_set_state(optimizer, index, name, tensor), given)
    return optimizer
end

"""
    state_bits(optimizer, key) -> Int

How many bits a parameter's state has for each number: 8, 32 or 64.
"""
state_bits(optimizer::Optimizer, key::Key) =
    count_of(gw_optimizer_state_bits, optimizer, index_of(optimizer.parameters, key))

"""
    slice(optimizer, key) -> UnitRange

Which of a parameter's elements, in the order of memory, this rank keeps [`state`](@ref) for.
"""
function slice(optimizer::Optimizer, key::Key)
    skipped, last = Ref{Int64}(), Ref{Int64}()
    gw_optimizer_slice(optimizer, index_of(optimizer.parameters, key), skipped, last)
    return skipped[]+1:last[]
end

"""
    steps(optimizer, key) -> Int

How many steps have updated a parameter.
"""
steps(optimizer::Optimizer, key::Key) =
    output(gw_optimizer_get_steps, Int64, optimizer, index_of(optimizer.parameters, key))

"""
    set_steps!(optimizer, key, steps) -> optimizer

Sets a parameter's step count, when restoring its state.
"""
function set_steps!(optimizer::Optimizer, key::Key, steps::Integer)
    gw_optimizer_set_steps(optimizer, index_of(optimizer.parameters, key), steps)
    return optimizer
end
