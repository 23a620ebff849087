# The suite interprets Julia, which is too slow for loops over elements. So BLAS computes.
using LinearAlgebra: BLAS

plus(a, b, factor=1) = BLAS.axpy!(Float32(factor), b, copy(a))
same(a::Array{Float32}, b::Array) = size(a) == size(b) && BLAS.asum(plus(a, b, -1)) == 0
same(a::Vector{Any}, b::Vector) = length(a) == length(b) && all(splat(same), zip(a, b))

# Sums and halves of these are exact, in any order.
const VALUES = reduce(vcat, fill(Float32[7i % 101 - 50 for i in 1:101], 100))
pattern(size, seed) = reshape(VALUES[31seed+1:31seed+prod(size)], size)

# Two for each unit. Some have uneven shards, and some leave ranks with none.
const SIZES = [(67, 131), (5,), (9001,), (3, 0), (64, 64), (1, 1)]
const INITIAL = Any[pattern(size, 4 + i) for (i, size) in enumerate(SIZES)]

# A rank's gradient depends on the weights, so stale ones would show.
term(weights, rank) = plus(weights, pattern(size(weights), rank + 1))

# Plain SGD with momentum, where rank 0 makes two passes.
function reference(ranks, steps)
    weights, momenta, averages = copy(INITIAL), Any[plus(it, it, -1) for it in INITIAL], Any[]
    for _ in 1:steps, i in 1:6
        average = plus(weights[i], weights[i], -1)
        for rank in [0; 0:ranks-1]
            average = plus(average, term(weights[i], rank), 1 / ranks)
        end
        push!(averages, average)
        momenta[i] = plus(average, momenta[i], 0.5)
        weights[i] = plus(weights[i], momenta[i], -0.5)
    end
    return (; weights, averages=last(averages, 6))
end

function sharded_model(group; options...)
    sharding, parameters = gw.Sharding(; group, options...), gw.Parameters(; group)
    for tensor in 1:6
        isodd(tensor) && gw.add_unit!(sharding, "layer $(cld(tensor, 2))")
        gw.add_tensor!(sharding, Float32, SIZES[tensor])
    end
    gw.commit!(sharding)
    for unit in 1:3
        gw.add_sharded!(parameters, "$unit.a", sharding, 2unit - 1)
        gw.add_sharded!(parameters, "$unit.b", sharding, 2unit)
        gw.writing((arrays...) -> foreach(copyto!, arrays, INITIAL[2unit-1:2unit]), sharding, unit)
    end
    accumulator = gw.Accumulator(gw.commit!(parameters))
    optimizer, checkpoint = gw.Optimizer(parameters; shard=true), gw.Checkpoint(group)
    gw.add_group!(optimizer, :sgd; learning_rate=0.5, momentum=0.5)
    gw.add_optimizer!(gw.add_parameters!(checkpoint, parameters), optimizer)
    return (; group.rank, sharding, parameters, accumulator, optimizer, checkpoint)
end

function all_weights((; sharding))
    found = Any[]
    foreach(unit -> gw.gathered((a, b) -> push!(found, copy(a), copy(b)), sharding, unit), 1:3)
    return found
end

# Returns this rank's shard of each average, with its place in the whole.
function sharded_step!((; rank, sharding, accumulator, optimizer))
    pass = Any[]
    for unit in 3:-1:1
        gradients = gw.gathered((a, b) -> (a=term(a, rank), b=term(b, rank)), sharding, unit)
        push!(pass, unit => gradients)
        gw.flush!(gw.add!(accumulator, last(pass)))
    end
    gw.end_pass!(accumulator)
    rank == 0 && gw.end_pass!(gw.add!(accumulator, pass))
    gw.finish!(accumulator)
    shards = [gw.slice(optimizer, i) => copy(gw.shard(accumulator, i)) for i in 1:6]
    gw.step!(optimizer)
    empty!(accumulator)
    return shards
end

@testset "over $transport" for transport in (:shm, :ucx)
    @testset "training matches plain arrays" begin
        results = job(; transport) do context
            model = sharded_model(context.world; ranks=:host)
            shards = last([sharded_step!(model) for _ in 1:3])
            left = gw.shard(model.accumulator, 1)
            (; model.sharding, shards, found=all_weights(model), left)
        end
        (; weights, averages) = reference(2, 3)
        for (; sharding, shards, found, left) in results
            @test (sharding.ranks, sharding.is_single_copy) == (2, transport == :shm)
            @test same(found, weights) && left === nothing
            @test all(same(shards[i].second, vec(averages[i])[shards[i].first]) for i in 1:6)
        end
    end

    @testset "a grid resumes from a checkpoint of other shards" begin
        folder = mktempdir()
        results = job(4; transport) do context
            saved, grid = sharded_model(context.world), sharded_model(context.world; ranks=2)
            sharded_step!(saved)
            gw.save(saved.checkpoint, folder)
            gw.load!(grid.checkpoint, folder)
            loaded = all_weights(grid)
            sharded_step!(grid)
            saved.sharding.ranks, grid.sharding.ranks, loaded, all_weights(grid)
        end
        first_step, second_step = reference(4, 1).weights, reference(4, 2).weights
        for (saved_ranks, grid_ranks, loaded, stepped) in results
            @test (saved_ranks, grid_ranks) == (4, 2)
            @test same(loaded, first_step) && same(stepped, second_step)
        end
        plain = zeros(Float32, SIZES[1])
        alone(group -> gw.load!(gw.add_tensor!(gw.Checkpoint(group), "1.a", plain), folder))
        @test same(plain, first_step[1])
    end

    @testset "only a committed write counts, and only once" begin
        results = job(; transport) do context
            model = sharded_model(context.world)
            raise(array, _...) = copyto!(array, plus(array, array, 1 + context.rank))
            gw.writing(raise, model.sharding, 1, 1)
            give_up(array, _) = (raise(array); error("halfway"))
            thrown = refusal(() -> gw.writing(give_up, model.sharding, 2))
            refused = refusal(() -> gw.writing(raise, model.sharding, 2, 2))
            raise(gw.weights(gw.gather!(model.sharding, 3), 6))
            gw.drop!(gw.commit_writes!(model.sharding, 6), 3)
            gw.step!(model.optimizer)  # which refuses stray writes, and units that are gathered
            thrown, contains(refused, "root"), all_weights(model)
        end
        expected = map(plus, INITIAL, INITIAL, [2, 0, 0, 0, 0, 1])
        for (thrown, is_refused, found) in results
            @test thrown == "halfway" && is_refused && same(found, expected)
        end
    end

    @testset "ranks gather different units only in a single copy" begin
        results = job(; transport) do context
            (; sharding) = sharded_model(context.world)
            refusal(() -> gw.gather!(sharding, 1 + context.rank))
        end
        words = transport == :shm ? ["nothing"] : ["MismatchError", "\"layer 1\"", "\"layer 2\""]
        @test all(contains(said, word) for said in results, word in words)
    end

    @testset "a held gradient and dropped weights outlive a collection" begin
        freed, collected = Ref(false), Base.Event()
        @noinline function add_watched!(accumulator)
            gradient = fill(4.0f0, 5)
            finalizer(_ -> freed[] = true, gradient.ref.mem)
            gw.add!(accumulator, "1.b" => gradient)
        end
        results = job(; transport) do context
            model = sharded_model(context.world)
            kept = gw.gathered((a, _) -> a, model.sharding, 1)
            all_weights(model)
            # Rank 1's turn to add comes after rank 0's, so it holds the gradient.
            if context.rank == 1
                add_watched!(model.accumulator)
                GC.gc(), GC.gc()
                notify(collected)
            end
            wait(collected)
            freed_early = freed[]
            gw.barrier(context.world)
            gw.finish!(model.accumulator)
            intact = same(kept, INITIAL[1])
            gw.step!(model.optimizer)
            freed_early, intact, all_weights(model)[2]
        end
        GC.gc(), GC.gc()
        @test results == fill((false, true, INITIAL[2] .- 1), 2) && freed[]
    end
end

@testset "gathered units do not pile up, though Julia allocates little" begin
    before, bytes, gathers = resident(), 16 << 20, 32
    results = job(; transport=:ucx) do context
        gw.Sharding(; group=context.world) do sharding
            for unit in 1:4
                gw.add_unit!(sharding, "layer $unit")
                gw.add_tensor!(sharding, Float32, (bytes ÷ 4,))
            end
            gw.commit!(sharding)
            most = maximum(i -> gw.gathered(_ -> resident(), sharding, mod1(i, 4)), 1:gathers)
            gw.barrier(context.world)
            most
        end
    end
    @test maximum(results) - before < 0.6 * 2bytes * gathers
end

@testset "a lazy gradient is copied, and mistakes are named" begin
    alone() do group
        (; sharding, parameters, accumulator) = sharded_model(group)
        gw.add!(accumulator, 1 => (a=INITIAL[1], b=Float32(1):5))
        gw.finish!(empty!(accumulator, "1.a"))
        @test gw.shard(accumulator, "1.a") === nothing && gw.shard(accumulator, "1.b") == 1:5
        for (words, mistake) in (
            "has size (67, 131)" => () -> gw.add!(accumulator, "1.a" => pattern((131, 67), 0)),
            "no unit 0" => () -> gw.gather!(sharding, 0),
            "no tensor 7" => () -> gw.add_sharded!(parameters, :late, sharding, 7),
            "must be a rank" => () -> gw.commit_writes!(sharding, 1, -1),
            "committed already" => () -> gw.add_unit!(sharding, :late),
            "a count or :host" => () -> gw.Sharding(; group, ranks=-1),
        )
            @test contains(refusal(mistake), words)
        end
    end
end
