# Fits a sine with a network whose two layers are on different ranks:
#
#     gradwire run -n 2 julia --project=. pipeline.jl
#
# With 4, 6 or more ranks, the pairs are replicas that each take their own data. Gradwire says what
# to do in which order, carries activations and gradients between the stages, and takes the step.

import Gradwire as gw
using Random: Xoshiro

const HIDDEN, MICROBATCHES, EXAMPLES, STEPS = 16, 4, 16, 300

function layer(random, inputs, outputs)
    return (weight=randn(random, Float32, outputs, inputs) / Float32(√inputs),
            bias=zeros(Float32, outputs))
end

linear(layer, input) = layer.weight * input .+ layer.bias
layer_gradients(input, errors) = (weight=errors * permutedims(input), bias=vec(sum(errors; dims=2)))

# Each stage's forward pass returns its result, and a function for the backward pass.
function first_stage(layer, input)
    hidden = map(tanh, linear(layer, input))
    return hidden, errors -> layer_gradients(input, map((e, h) -> e * (1 - h^2), errors, hidden))
end

function last_stage(layer, hidden, target)
    misses, count = linear(layer, hidden) - target, MICROBATCHES * EXAMPLES
    errors = 2misses / count
    backward() = layer_gradients(hidden, errors), permutedims(layer.weight) * errors
    return sum(abs2, misses) / count, backward
end

"Runs this rank's part of a step up to the optimizer. The last stage returns the loss."
function run_schedule(schedule, channel, layer, reducer, inputs)
    activations, gradients = ([gw.Message() for _ in inputs] for _ in 1:2)
    arrivals, sends, backwards = Dict{Int,gw.Request}(), gw.Request[], Dict{Int,Function}()
    loss = 0.0
    for instruction in schedule
        (; action, stage), i = instruction, instruction.microbatch
        if action == :receive_activations
            arrivals[i] = gw.receive!(channel, activations[i]; wait=false)
        elseif action == :receive_gradients
            arrivals[i] = gw.receive!(channel, gradients[i]; reply_to=activations[i], wait=false)
        elseif action == :send_activations
            push!(sends, gw.send(channel, activations[i]; wait=false))
        elseif action == :send_gradients
            push!(sends, gw.send(channel, gradients[i]; wait=false))
        elseif action == :forward && stage == 1
            hidden, backwards[i] = first_stage(layer, inputs[i])
            gw.add!(activations[i], hidden; needs_gradient=true)
        elseif action == :forward
            wait(arrivals[i])
            share, backwards[i] = last_stage(layer, activations[i][1], map(sin, inputs[i]))
            loss += share
        elseif action == :backward && stage == 1
            wait(arrivals[i])
            gw.accumulate!(reducer, backwards[i](gradients[i][1]))
        elseif action == :backward
            own, upstream = backwards[i]()
            gw.accumulate!(reducer, own)
            gradients[i] = gw.reply(activations[i], (upstream,))
        end
    end
    foreach(wait, sends)
    gw.finish!(reducer)
    return loss
end

function main()
    (; pipeline, replicas) = gw.grid(gw.default_context().world, 2)
    is_last = pipeline.rank == 1
    weights = is_last ? layer(Xoshiro(2), HIDDEN, 1) : layer(Xoshiro(1), 1, HIDDEN)
    parameters = gw.Parameters(weights; group=replicas)
    reducer = gw.Reducer(parameters)
    # The stages clip their gradients together, as the one model that they are.
    optimizer = gw.Optimizer(parameters; max_gradient_norm=1.0, stages=pipeline)
    gw.add_group!(optimizer, :adam; learning_rate=0.02)
    channel = gw.Channel(1 - pipeline.rank, "after stage 1"; group=pipeline)
    schedule = gw.Schedule("1f1b"; pipeline.rank, ranks=2, microbatches=MICROBATCHES)

    # Both stages draw the same numbers: the first needs the inputs, and the last their sines.
    random = Xoshiro(3 + replicas.rank)
    for step in 1:STEPS
        inputs = [map(x -> 6x - 3, rand(random, Float32, 1, EXAMPLES)) for _ in 1:MICROBATCHES]
        loss = run_schedule(schedule, channel, weights, reducer, inputs)
        gw.step!(optimizer)
        if is_last && replicas.rank == 0 && (step == 1 || step % 100 == 0)
            println("step $step: loss $(round(loss; digits=4))")
        end
    end
end

main()
