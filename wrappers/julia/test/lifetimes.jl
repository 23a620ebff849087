# Makes an array whose memory says when it has been collected.
function watched(freed::Ref{Bool}, count::Int=1000)
    array = ones(count)
    finalizer(_ -> freed[] = true, array.ref.mem)
    return array
end

# One collection runs the handles' finalizers, and the next frees what they held.
collect_all() = (GC.gc(); GC.gc())

@testset "arrays live exactly as long as the library uses them" begin
    in_flight, in_list, viewed, collected = Ref(false), Ref(false), Ref(false), Base.Event()
    @noinline function start_and_drop(world)
        gw.all_reduce!(world, watched(in_flight); wait=false)
        return nothing
    end
    @noinline make_list(group) = gw.Parameters((a=watched(in_list),); group)
    @noinline make_view() = reshape(gw.array(gw.Tensor(watched(viewed))), 10, :)
    results = job() do context
        own_group = gw.split(context.world, context.rank)
        if context.rank == 1
            wait(collected)
            total = gw.all_reduce!(context.world, ones(1000))
            gw.barrier(context.world)
            return total
        end
        start_and_drop(context.world)
        held = Any[make_list(own_group), make_view()]
        collect_all()
        freed_early = in_flight[], in_list[], viewed[], sum(held[2])
        empty!(held)
        notify(collected)
        gw.barrier(context.world)
        freed_early
    end
    @test results == [(false, false, false, 1000), fill(2, 1000)]
    collect_all()
    @test (in_flight[], in_list[], viewed[]) == (true, true, true)
end

@testset "messages that are dropped do not pile up, though Julia allocates little" begin
    payload, count = ones(UInt8, 32 << 20), 32
    before = resident()
    results = job() do context
        channel = gw.Channel(1 - context.rank, "relay"; group=context.world)
        maximum(1:count) do _
            context.rank == 0 ? gw.send(channel, (payload,)) : gw.receive(channel)
            resident()
        end
    end
    @test results[2] - before < 0.75 * count * sizeof(payload)
end

@testset "resizing an array leaves the library its old memory" begin
    array = ones(1000)
    tensor = gw.Tensor(array)
    fill!(resize!(array, 100_000), 2)
    GC.gc(false)
    @test gw.array(tensor) == ones(1000)
end

@testset "so does resizing the parent of a view" begin
    views = Any[v -> view(v, 2:999), v -> reinterpret(Int64, v), transpose,
                v -> PermutedDimsArray(reshape(view(v, 1:1000), 10, :), (2, 1))]
    freed = [Ref(false) for _ in views]
    @noinline function wrap_and_resize(make_view, flag)
        array = watched(flag)
        tensor = gw.Tensor(make_view(array))
        resize!(array, 100_000)
        return tensor
    end
    tensors = Any[wrap_and_resize(each...) for each in zip(views, freed)]
    collect_all()
    @test !any(getindex, freed)
    foreach(gw.release!, tensors)
    collect_all()
    @test all(getindex, freed)
end

@testset "handles are released in any order, and only once" begin
    context = gw.Context()
    weights = (a=[1.0],)
    parameters = gw.Parameters(weights; group=context.world)
    reducer, optimizer = gw.Reducer(parameters), gw.Optimizer(parameters)
    gw.add_group!(optimizer, :sgd; learning_rate=1.0)
    foreach(gw.release!, Any[context, parameters, context])
    gw.finish!(gw.submit!(reducer, (a=[3.0],)))
    gw.step!(optimizer)
    @test weights.a == [-2]
    @test repr(context) == "Gradwire.Context(released)"
    @test_throws gw.StateError gw.barrier(context.world)
    @test_throws gw.UnsupportedError deepcopy(optimizer)
end

@testset "a do block releases its handle, also when it throws" begin
    escaped = Ref{Any}()
    @test_throws ErrorException gw.Message(message -> (escaped[] = message; error()))
    @test_throws gw.StateError length(escaped[])
end

@testset "the default context is made again once it is released" begin
    context = gw.default_context()
    @test gw.default_context() === context
    gw.release!(context)
    fresh = gw.default_context()
    @test repr(fresh) == "Gradwire.Context(rank 0 of 1)"
    @test gw.set_default_context!(nothing) === fresh
end
