# The Julia rank of a job in several languages. rank.c says what it does.

import Gradwire as gw

const SIZES = (table=(4, 16), weight=(4, 3), bias=(3,))
const STEPS, STEPS_ALONE = 8, 3

function gradient(weights::Array{Float32}, step::Int, rank::Int)
    result = similar(weights)
    for i in eachindex(weights)
        result[i] = weights[i] - Float32(((5step + 3rank + i - 1) % 11 - 5) / 8)
    end
    return result
end

initial(size::Dims, rank::Int) =
    reshape(Float32[(i % 7 - 3 + rank) / 4 for i in 0:prod(size)-1], size)

function make_trainer(group::gw.Group, rank::Int)
    weights = map(size -> initial(size, rank), SIZES)
    parameters = gw.broadcast!(gw.Parameters(weights; sparse=[:table], group))
    reducer, optimizer = gw.Reducer(parameters), gw.Optimizer(parameters)
    gw.add_group!(optimizer, :adamw; learning_rate=0.05)
    checkpoint = gw.Checkpoint(group)
    gw.add_parameters!(checkpoint, parameters)
    gw.add_optimizer!(checkpoint, optimizer)
    return (; weights, reducer, optimizer, checkpoint)
end

function train!(trainer, step::Int, rank::Int)
    (; table, weight, bias) = trainer.weights
    rows = [row % size(table, 2) + 1 for row in (step + rank, 3step + 2rank, step + rank)]
    gw.submit!(trainer.reducer, (
        table=gw.SparseTensor(rows, gradient(table[:, rows], step, rank), size(table, 2)),
        weight=gradient(weight, step, rank),
        bias=(step + rank) % 3 == 0 ? nothing : gradient(bias, step, rank),
    ))
    gw.finish!(trainer.reducer)
    gw.step!(trainer.optimizer)
end

dump(trainer, path::String) = write(path, trainer.weights...)

function main(folder::String)
    world = gw.default_context().world
    rank = world.rank

    trainer = make_trainer(world, rank)
    for step in 0:STEPS-1
        train!(trainer, step, rank)
    end
    dump(trainer, "$folder/trained.$rank")

    alone = gw.split(world, rank)
    trainer = make_trainer(alone, rank)
    for step in 0:STEPS_ALONE-1
        train!(trainer, step, rank)
    end
    gw.set_value!(trainer.checkpoint, "steps", string(STEPS_ALONE))
    gw.save(trainer.checkpoint, "$folder/checkpoint.$rank")
    train!(trainer, STEPS_ALONE, rank)
    dump(trainer, "$folder/continued.$rank")
    gw.barrier(world)

    for saver in 0:world.size-1
        trainer = make_trainer(alone, rank)
        gw.load!(trainer.checkpoint, "$folder/checkpoint.$saver")
        train!(trainer, parse(Int, gw.value(trainer.checkpoint, "steps")), saver)
        dump(trainer, "$folder/resumed.$saver.$rank")
    end
end

main(only(ARGS))
