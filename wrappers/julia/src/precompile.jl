# Every rank of a job would otherwise compile the same code. The library may be missing while the
# package precompiles, so these functions are compiled and never run.

function typical_training(context::Context, matrix::Matrix{Float32}, folder::String)
    parameters = broadcast!(Parameters((; matrix); group=context.world))
    reducer, optimizer = Reducer(parameters), Optimizer(parameters)
    add_group!(optimizer, :adamw; learning_rate=0.1)
    accumulate!(reducer, (; matrix))
    finish!(submit!(reducer, (; matrix)))
    active(join!(reducer))
    report(step!(optimizer))
    checkpoint = add_optimizer!(add_parameters!(Checkpoint(context.world), parameters), optimizer)
    save(load!(checkpoint, folder), folder)
    barrier(context.world)
    close(context)
end

function typical_array(parameters::Parameters, array::Array{Float32})
    add!(parameters, "name", array; sparse=false)
    own_tensor("name", conform(array, "name", Layout(array), Set{Address}()))
    all_reduce!(group_of(parameters), array)
end

precompile(default_context, ())
precompile(serve, (Address,))
precompile(unpin, (Address,))
precompile(release!, (Reference,))
precompile(typical_training, (Context, Matrix{Float32}, String))
for array in (Vector{Float32}, Matrix{Float32})
    precompile(typical_array, (Parameters, array))
end
