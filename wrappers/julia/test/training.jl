function trainer(weights, group; rule=:sgd, sparse=(), options...)
    parameters = gw.Parameters(weights; sparse, group)
    reducer, optimizer = gw.Reducer(parameters), gw.Optimizer(parameters; options...)
    gw.add_group!(optimizer, rule; learning_rate=1.0)
    return (; parameters, reducer, optimizer)
end

function train!(trainer, @nospecialize(gradients))
    gw.finish!(gw.submit!(trainer.reducer, gradients))
    return gw.report(gw.step!(trainer.optimizer))
end

@testset "a Flux-like tree trains, with nothing for what is missing" begin
    results = job() do context
        model = (layers=((weight=ones(2, 3), bias=ones(2), σ=tanh), (;), (scale=ones(1), ϵ=0.1)),
                 table=ones(2, 4), unread=(w=ones(1),))
        made = trainer(model, context.world; sparse=[:table])
        weight = [1.0 2 3; 4 5 6] * (1 + 2context.rank)
        table = gw.SparseTensor([4, 1 + context.rank, 4], [1.0 2 3; 5 6 7], 4)
        last_layer = context.rank == 0 ? (scale=[4.0], ϵ=7.0) : nothing
        layers = ((; weight, bias=nothing, σ=nothing), nothing, last_layer)
        train!(made, (; layers, table, unread=nothing))
        (; model, weight, rows=gw.rows(table), keys=keys(made.parameters),
         used=gw.used(made.reducer), steps=[gw.steps(made.optimizer, i) for i in 1:5],
         none=gw.gradient(made.parameters, 2))
    end
    for (; model, weight, rows, keys, used, steps, none) in results
        @test keys == ["layers.1.weight", "layers.1.bias", "layers.3.scale", "table", "unread.w"]
        @test weight == [2 4 6; 8 10 12]
        @test rows == (indices=[1, 2, 4], values=[1 1 4; 3 3 12])
        @test model.layers[1].weight == [-1 -3 -5; -7 -9 -11]
        @test model.layers[3].scale == [-1]
        @test model.table == [0 0 1 -3; -2 -2 1 -11]
        @test model.layers[1].bias == [1, 1] && model.unread.w == [1]
        @test used == steps == [1, 0, 1, 1, 0]
        @test none === nothing
    end
end

@testset "lazy, transposed and shared gradients are taken by value" begin
    alone() do world
        model = (a=zeros(2, 2), b=transpose(zeros(2, 2)), c=zeros(2), d=zeros(2), e=zeros(2))
        made, square, shared = trainer(model, world), [1.0 2; 3 4], [1.0, 1.0]
        gw.accumulate!(made.reducer, :d => [10.0, 20.0])
        train!(made, (a=square', b=square, c=1.0:2.0, d=shared, e=shared))
        @test model == (a=[-1 -3; -2 -4], b=[-1 -2; -3 -4], c=[-1, -2], d=[-11, -21], e=[-1, -1])
        @test gw.gradient(made.parameters, :b) == [1 2; 3 4]
    end
end

@testset "the average of a copied gradient cannot go unread" begin
    alone() do group
        parameters = gw.Parameters((a=zeros(2), b=zeros(2)); group)
        reducer = gw.Reducer(parameters)
        window(b) = gw.finish!(gw.submit!(gw.submit!(reducer, (; b)), (a=ones(2),)))
        foreach(window, Any[ones(2), ones(2), 1.0:2.0])
        @test contains(refusal(() -> window(ones(2))), "gradient of \"b\" could not hold")
        @test gw.gradient(parameters, :b) == [1, 2]
        window(3.0:4.0)
        @test gw.gradient(parameters, :b) == [3, 4]
    end
end

@testset "a tree that does not fit is refused by name" begin
    alone() do group
        refused(weights; options...) = refusal(() -> gw.Parameters(weights; group, options...))
        @test contains(refused((a=(counts=[1],),)), "parameter \"a.counts\" is int64")
        @test contains(refused((a=1.0:2.0,)), "parameter \"a\": a StepRangeLen")
        @test contains(refused((a=Ref([1.0]),)), "\"a\" is a RefValue")
        @test contains(refused((a=Any[1.0],)), "one concrete type")
        @test contains(refused(Tuple(fill([1.0], 2))), "add tied weights once")
        @test contains(refused([1.0]), "put it in a NamedTuple")
        @test contains(refused((a=[1.0],); sparse="b"), "sparse names \"b\"")
        unordered = Dict(:z => [[1.0]], :y => ["x" => [1.0]])
        @test keys(gw.Parameters(unordered; group)) == ["y.x", "z.1"]
        made = trainer((a=zeros(2, 3),), group)
        @test contains(refusal(() -> train!(made, (b=[1.0],))), "no parameter named \"b\"")
        @test contains(refusal(() -> train!(made, (a=ones(3, 2),))), "gradient has size (3, 2)")
        @test contains(refusal(() -> train!(made, (a=1.0,))), "not an array or nothing")
        @test contains(refusal(() -> train!(made, (a=ones(Float32, 2, 3),))), "got dense float32")
        @test contains(refusal(() -> gw.steps(made.optimizer, 0)), "the list has 1:1")
    end
end

@testset "buffers, batches and a rank that runs out of data" begin
    results = job() do context
        weights, gradient = (a=fill(1.0 - context.rank, 2),), zeros(2)
        parameters = gw.broadcast!(gw.Parameters(weights; group=context.world), 1)
        reducer = gw.Reducer(parameters; divisor=:active, bucket_bytes=8)
        optimizer, batch = gw.Optimizer(parameters), gw.batch(parameters, (a=gradient,))
        gw.add_group!(optimizer, :sgd; learning_rate=1.0)
        empty!(gw.accumulate!(reducer, (a=[100.0, 100.0],)))
        fill!(gw.buffer(reducer, :a), 2context.rank)
        gw.finish!(gw.submit_buffers!(gw.accumulate_buffers!(reducer)))
        gw.step!(optimizer)
        if context.rank == 1
            fill!(gradient, 4)
            wait(gw.finish!(gw.submit!(reducer, batch); wait=false))
            gw.step!(optimizer)
        end
        while gw.active(gw.join!(reducer)) > 0
            gw.step!(optimizer)
        end
        weights.a
    end
    @test results == [[-5, -5], [-5, -5]]
end

@testset "groups of an optimizer, its state and its report" begin
    alone() do group
        model = (body=(a=ones(2), b=ones(2)), head=ones(2, 3))
        parameters = gw.Parameters(model; group)
        optimizer = gw.Optimizer(parameters; loss_scale=2, dynamic_loss_scale=true, max_skips=2)
        @test gw.add_group!(optimizer, :sgd, :body; learning_rate=9) == 1
        @test gw.add_group!(optimizer, :adam, ["head"]; amsgrad=true) == 2
        gw.set_hyperparameters!(optimizer; learning_rate=0.5)
        @test gw.rule(optimizer, 2) == :adam && gw.hyperparameters(optimizer, 2).amsgrad === true
        @test contains(refusal(() -> gw.rule(optimizer, 3)), "no group 3")
        @test contains(refusal(() -> gw.set_hyperparameters!(optimizer; beta1=0.5)), "beta1")

        gw.set_gradients!(parameters, (body=(a=[6.0, 8.0],), head=[0.0 0 0; 0 24 0]))
        @test gw.report(gw.step!(optimizer)).gradient_norm == 13
        @test model.body == (a=[-0.5, -1], b=[1, 1])
        @test gw.state(optimizer, :head, :exp_avg) ≈ [0 0 0; 0 1.2 0]
        gw.set_gradients!(parameters, (body=nothing,))
        gw.step!(gw.set_steps!(gw.set_loss_scale!(optimizer, 8), :head, 7))
        @test model.body.a == [-0.5, -1] && gw.steps(optimizer, :head) == 8

        gw.set_gradients!(parameters, "body.b" => [Inf, 0])
        report = gw.report(gw.step!(optimizer))
        @test (report.skipped, report.non_finite, report.loss_scale) == (true, "body.b", 4)
        @test_throws gw.DivergedError gw.step!(optimizer)
    end
end

@testset "a wire_dtype rounds only what crosses between hosts" begin
    fine = 1 + 1f0 / 4096
    for transport in (:shm, :ucx)
        results = job(; transport) do context
            averages = map([Float32, Core.BFloat16]) do wire_dtype
                weights, gradient = (a=zeros(Float32, 5000),), fill(fine, 5000)
                reducer = gw.Reducer(gw.Parameters(weights; group=context.world, wire_dtype))
                gw.finish!(gw.submit!(reducer, (a=gradient,)))
                unique(gradient)
            end
            (; averages, counters=gw.counters(context))
        end
        for (; averages, counters) in results
            @test averages == [[fine], [transport == :ucx ? 1 : fine]]
            @test counters.connections == (transport == :ucx) && counters.window_bytes >= 0
            @test counters.messages_sent > 0 || transport == :shm
        end
    end
    alone() do group
        @test contains(refusal(() -> gw.Parameters(; group, wire_dtype=Float16)), "no wire_dtype")
    end
end

@testset "a sharded checkpoint resumes on one rank" begin
    folder = mktempdir()
    function resume(group, first_run::Bool)
        weights = (a=zeros(5, 3),)
        statistics = (norm=(mean=[first_run ? 7.0 : 0.0], mode=Val(true)),)
        made = trainer(weights, group; rule=:adam, shard=first_run)
        gw.Checkpoint(group) do checkpoint
            gw.add_parameters!(checkpoint, made.parameters)
            gw.add_tensor!(gw.add_optimizer!(checkpoint, made.optimizer), "state", statistics)
            if first_run
                train!(made, (a=reshape(collect(1.0:15), 5, 3),))
                gw.save(gw.set_value!(checkpoint, "epoch", "≥ 3"), folder)
            else
                gw.load!(checkpoint, folder)
            end
            train!(made, (a=fill(-2.0, 5, 3),))
            values = gw.value(checkpoint, "epoch"), gw.value(checkpoint, "absent")
            weights.a, statistics.norm.mean, values...
        end
    end
    saved = job(context -> resume(context.world, true))
    @test alone(world -> resume(world, false)) == saved[1] == saved[2]
    @test saved[1][2:4] == ([7], "≥ 3", nothing)
    @test allunique(saved[1][1])
end

@testset "a reader shows and keeps what was saved, under the names that were given" begin
    folder = mktempdir()
    results = job() do context
        weights = (a=zeros(5, 3), b=zeros(Float32, 2))
        made = trainer(weights, context.world; rule=:lion)
        checkpoint = gw.add_parameters!(gw.Checkpoint(context.world), made.parameters)
        gw.add_optimizer!(checkpoint, made.optimizer, ""; names=["é", nothing])
        train!(made, (a=ones(5, 3), b=ones(Float32, 2)))
        gw.save(gw.set_value!(checkpoint, "epoch", "1"), folder)
        gw.CheckpointReader(folder, context.world) do reader
            train!(made, (a=ones(5, 3), b=ones(Float32, 2)))
            gw.save(gw.set_value!(checkpoint, "epoch", "2"), folder)
            gw.load!(checkpoint, reader)
            (tensors=gw.tensors(reader), values=[gw.value(reader, key) for key in (:epoch, :absent)],
             weights, steps=[gw.steps(made.optimizer, key) for key in (:a, :b)])
        end
    end
    @test results[1] == results[2]
    @test results[1].tensors == Dict("a" => (eltype=Float64, size=(5, 3), is_state=false),
                                     "b" => (eltype=Float32, size=(2,), is_state=false),
                                     "é:exp_avg" => (eltype=Float64, size=(5, 3), is_state=true))
    @test results[1].values == ["1", nothing]
    @test results[1].weights == (a=fill(-1, 5, 3), b=[-1, -1])
    @test results[1].steps == [1, 2]
end

@testset "a tied weight gets the sum of its stages" begin
    results = job() do context
        parameters = gw.Parameters((a=zeros(2),); group=gw.split(context.world, context.rank))
        gw.tie!(parameters, :a, context.world)
        gw.set_gradients!(parameters, (a=context.rank == 0 ? [3.0, 0] : [0, 4.0],))
        gw.gradient(gw.sum_tied!(parameters), :a)
    end
    @test results == [[3, 4], [3, 4]]
end
