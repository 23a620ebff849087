# Trains a text classifier on any number of ranks:
#
#     gradwire run -n 2 julia --project=. classifier.jl FILE
#
# The model looks up a text's words and word pairs in a large table, takes the mean of those rows,
# and applies a linear layer and softmax. This file computes each rank's gradients. Gradwire
# averages them across ranks and takes the Adam step.

import Gradwire as gw
using LinearAlgebra: BLAS
using Random: Xoshiro, rand!, shuffle!

include("corpus.jl")

const WIDTH, BATCH, EPOCHS, HOLD_OUT_EVERY = 32, 256, 3, 10

# ---- The model: plain Julia, with no word of ranks ----

function uniform(random, bound, size...)
    weights = rand!(random, Array{Float32}(undef, size))
    return map!(x -> (2x - 1) * Float32(bound), weights, weights)
end

# As in Flux and Lux, each of the table's rows is a column of its matrix.
function initial_model(classes::Int)
    random = Xoshiro(1)
    return (table=uniform(random, 1 / WIDTH, WIDTH, BUCKETS),
            head=(weight=uniform(random, 1 / √WIDTH, classes, WIDTH),
                  bias=uniform(random, 1 / √WIDTH, classes)))
end

"Returns each text's mean row, and its score for each class, as columns."
function forward(model, texts)
    means = zeros(Float32, WIDTH, length(texts))
    for (j, text) in enumerate(texts), feature in text.features, k in 1:WIDTH
        means[k, j] += model.table[k, feature] / length(text.features)
    end
    return means, model.head.weight * means .+ model.head.bias
end

"Returns a batch's mean cross-entropy loss, and its gradients in the shape of the model."
function loss_and_gradients(model, texts)
    means, errors = forward(model, texts)
    loss, bias = 0.0, zero(model.head.bias)
    for (j, text) in enumerate(texts)
        scores = view(errors, :, j)
        highest = maximum(scores)
        loss += highest - scores[text.label]
        total = sum(map!(score -> exp(score - highest), scores, scores))
        loss += log(total)
        for class in eachindex(scores)
            scores[class] = (scores[class] / total - (class == text.label)) / length(texts)
            bias[class] += scores[class]
        end
    end
    # A batch touches few rows of the table, so its gradient is a list of rows. Repeats get summed.
    mean_gradients = permutedims(model.head.weight) * errors
    indices = Int32[]
    rows = Matrix{Float32}(undef, WIDTH, sum(text -> length(text.features), texts))
    for (j, text) in enumerate(texts), feature in text.features
        push!(indices, feature)
        for k in 1:WIDTH
            rows[k, length(indices)] = mean_gradients[k, j] / length(text.features)
        end
    end
    gradients = (table=gw.SparseTensor(indices, rows, BUCKETS),
                 head=(; weight=errors * permutedims(means), bias))
    return loss / length(texts), gradients
end

function accuracy(model, texts)
    _, scores = forward(model, texts)
    right = count(j -> argmax(view(scores, :, j)) == texts[j].label, eachindex(texts))
    return right / length(texts)
end

# ---- Training with Gradwire ----

# All ranks shuffle alike, then take batches in turn, so each example is seen exactly once.
function train_epoch!(model, reducer, optimizer, examples, world, epoch)
    shuffle!(Xoshiro(epoch), examples)
    losses = Float64[]
    for at in 1+world.rank*BATCH:world.size*BATCH:length(examples)
        loss, gradients = loss_and_gradients(model, examples[at:min(at + BATCH - 1, end)])
        gw.submit!(reducer, gradients)
        gw.finish!(reducer)
        gw.step!(optimizer)
        push!(losses, loss)
    end
    # A rank that is out of data takes the others' steps with them, so its weights stay the same.
    while gw.active(gw.join!(reducer)) > 0
        gw.step!(optimizer)
    end
    return sum(losses) / length(losses)
end

function main(path::String)
    examples, classes = read_corpus(path)
    length(examples) >= HOLD_OUT_EVERY ||
        error("$path needs 10 examples or more, since every tenth is held out")
    held_out = examples[HOLD_OUT_EVERY:HOLD_OUT_EVERY:end]
    deleteat!(examples, HOLD_OUT_EVERY:HOLD_OUT_EVERY:length(examples))

    # The context finds the other ranks from the launcher's variables. Alone, it is rank 0 of 1.
    world = gw.default_context().world
    model = initial_model(classes)
    parameters = gw.Parameters(model; sparse=[:table])
    gw.broadcast!(parameters)
    # In an epoch's last step some ranks may have no batch. Average over those that do.
    reducer = gw.Reducer(parameters; divisor=:active)
    # One optimizer serves all three: a sparse gradient updates only its own rows.
    optimizer = gw.Optimizer(parameters)
    gw.add_group!(optimizer, :adam; learning_rate=0.01)

    for epoch in 1:EPOCHS
        loss = train_epoch!(model, reducer, optimizer, examples, world, epoch)
        world.rank == 0 && println("epoch $epoch: loss $(round(loss; digits=3))")
    end
    close(world)
    world.rank == 0 && println("held-out accuracy: $(round(accuracy(model, held_out); digits=4))")
end

length(ARGS) == 1 || error("usage: classifier.jl FILE, with lines like \"__label__name some text\"")
# The matrices are too small to gain from threads, which would only compete with the other ranks.
BLAS.set_num_threads(1)
main(ARGS[1])
