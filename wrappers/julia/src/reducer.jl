"""
    Reducer(parameters; bucket_bytes, divisor=:ranks, require_all=false,
            accumulate_in_16_bits=false, keys=all)

Averages the gradients of the parameters committed so far, but for local ones. `keys` limits it to
some, in the order of the forward pass. Making one is collective. Sums are divided by all `:ranks`,
by the `:active` ones that still have data, or by `:one`. Dense 16-bit gradients add up in
`Float32`, unless `accumulate_in_16_bits`.

A window is the backward passes that lead to one step: [`accumulate!`](@ref) the gradients of the
earlier ones, [`submit!`](@ref) those of the last, then [`finish!`](@ref). A gradient that a rank
leaves out, or gives as `nothing`, counts as zero there; if all do, the parameter has none.
"""
struct Reducer <: Member
    reference::Reference
    groups::Vector{Group}
    parameters::Parameters
    count::Int
    places::Vector{Int}  # of the parameters that it averages
    copied::Vector{String}  # gradients of this window that were submitted as copies
    unread::Vector{String}  # those of the last, whose averages only the list has

    function Reducer(parameters::Parameters; divisor::Name=:ranks, keys=1:length(parameters),
                     others...)
        options = assign!(defaults(gw_reducer_options_init, gw_reducer_options()), values(others))
        options.divisor = code_of(:gw_divisor, divisor)
        group = group_of(parameters)
        indices = filter(!in(parameters.local_indices), indices_of(parameters, keys))
        reference = collectively((group,)) do
            create(gw_reducer_create_for, parameters, options, length(indices), indices)
        end
        return new(reference, own(group), parameters, parameters.committed, indices .+ 1,
                   String[], String[])
    end
end

# A caller that steps with its own arrays took an unaveraged one, and the replicas would drift apart.
function require_averages_read(reducer::Reducer)
    (isempty(reducer.unread) || reducer.parameters.has_reader) && return
    throw(StateError("the last gradient of \"$(first(reducer.unread))\" could not hold its " *
        "average, since it was lazy, laid out unlike its weights or given twice, and nothing has " *
        "read that average: get it from `gradient(parameters, name)`"))
end

function give(call, reducer::Reducer, @nospecialize(gradients))
    require_averages_read(reducer)
    with_batch(reducer.parameters, gradients) do given
        call(reducer, length(given.indices), given.indices, given.addresses, GW_STREAM_NONE)
        call === gw_reducer_submit && append!(reducer.copied, given.copied)
    end
    return reducer
end

function give_buffers(call, reducer::Reducer, keys)
    indices = indices_of(reducer.parameters, keys)
    call(reducer, length(indices), indices, nothing, GW_STREAM_NONE)
    return reducer
end

"""
    accumulate!(reducer, gradients) -> reducer

Adds a tree of gradients to the window's sums and sends nothing. They may be reused at once.
"""
accumulate!(reducer::Reducer, @nospecialize(gradients)) =
    give(gw_reducer_accumulate, reducer, gradients)

"""
    accumulate!(sum, term, master, context) -> sum

Adds `term` to the 16-bit array `sum`, and keeps in the `Float32` array `master` what rounding
loses. Where `master` does not round to `sum`, as when it starts as zeros, `sum` replaces it first.
"""
function accumulate!(sum::ArrayLike, term::ArrayLike, master::ArrayLike, context::Context)
    with_tensor(sum) do narrow
        with_tensor(in_memory(term)) do added
            with_tensor(master) do wide
                gw_tensor_accumulate(context, added, narrow, wide, GW_STREAM_NONE)
            end
        end
    end
    return sum
end

"""
    submit!(reducer, gradients) -> reducer

Adds the window's last gradients of some or all parameters, and starts each bucket that is complete.
Leave them alone until the window has finished: then each holds the average. One that is lazy, laid
out unlike its weights, or given twice is copied instead, and [`gradient`](@ref) has its average.
"""
submit!(reducer::Reducer, @nospecialize(gradients)) = give(gw_reducer_submit, reducer, gradients)

"""
    buffer(reducer, key) -> AbstractArray

A dense parameter's place in its bucket. A gradient computed here is never copied.
"""
function buffer(reducer::Reducer, key::Key)
    return adopt_array(create(gw_reducer_buffer, reducer, index_of(reducer.parameters, key)))
end

"""
    accumulate_buffers!(reducer, keys=all) -> reducer

Says that the [`buffer`](@ref)s of these parameters hold their sums over the window so far.
"""
accumulate_buffers!(reducer::Reducer, keys=reducer.places) =
    give_buffers(gw_reducer_accumulate, reducer, keys)

"""
    submit_buffers!(reducer, keys=all) -> reducer

Says that the [`buffer`](@ref)s of these parameters hold their sums over the whole window.
"""
submit_buffers!(reducer::Reducer, keys=reducer.places) =
    give_buffers(gw_reducer_submit, reducer, keys)

"""
    finish!(reducer; wait=true)

Ends the window. Once it completes, the list's gradients are the averages. Collective.
"""
function finish!(reducer::Reducer; wait::Bool=true)
    result = start(gw_reducer_finish, reducer.groups, wait, reducer, reducer, GW_STREAM_NONE)
    copy!(reducer.unread, reducer.copied)
    empty!(reducer.copied)
    return result
end

"""
    join!(reducer; wait=true)

Stands in for a window on a rank that has run out of data. While [`active`](@ref) is then more than
0, step the optimizers and join again. Collective.
"""
join!(reducer::Reducer; wait::Bool=true) =
    start(gw_reducer_join, reducer.groups, wait, reducer, reducer, GW_STREAM_NONE)

"""
    active(reducer) -> Int

How many ranks had data in the last finished window.
"""
active(reducer::Reducer) = count_of(gw_reducer_active, reducer)

"""
    used(reducer) -> BitVector

For each parameter, whether any rank gave it a gradient in the last finished window.
"""
function used(reducer::Reducer)
    flags = zeros(UInt8, reducer.count)
    gw_reducer_used(reducer, reducer.count, flags)
    return flags .!= 0
end

"""
    empty!(reducer) -> reducer

Forgets what has been accumulated. Refused once a bucket of the window has started.
"""
Base.empty!(reducer::Reducer) = (gw_reducer_clear(reducer); empty!(reducer.copied); reducer)
