# The suite interprets Julia, which is too slow for loops over elements. So BLAS computes.
using LinearAlgebra: BLAS

mix(p, a::Array{T}, q, b) where {T} = BLAS.axpby!(T(p), a, T(q), copy(b))
times(a, b, letter='N') = BLAS.gemm('N', letter, a, b)
function furthest(a::Array, b::Array)
    size(a) == size(b) || return Inf
    difference = mix(1, a, -1, b)
    return isnan(BLAS.asum(difference)) ? Inf : abs(difference[BLAS.iamax(difference)])
end

const NOISE = reduce(vcat, fill(Float32[sin(i^2) for i in 1:211], 100))
noise(size, seed) = reshape(NOISE[17seed+1:17seed+prod(size)], size)

"Muon's direction for an `out` × `in` matrix."
function direction(x, rule)
    out, in = size(x)
    x = mix(1 / max(BLAS.nrm2(x), rule.epsilon), x, 0, x)
    for _ in 1:rule.ns_steps
        gram = times(x, x, 'T')
        x = mix(rule.ns_a, x, 1, times(mix(rule.ns_b, gram, rule.ns_c, times(gram, gram)), x))
    end
    return mix(rule.match_rms_adamw ? 0.2sqrt(max(out, in)) : sqrt(max(1, out / in)), x, 0, x)
end

of_stack(x, rule) = stack(direction(x[:, :, i], rule) for i in axes(x, 3))
of_filters(x, rule) =
    reshape(permutedims(direction(permutedims(reshape(x, :, size(x)[end])), rule)), size(x))

function muon_reference(weights, gradients, rules, orthogonalise)
    buffer = mix(1, weights, -1, weights)
    for (gradient, rule) in zip(gradients, rules)
        m, rate = rule.momentum, rule.learning_rate
        buffer = mix(m, buffer, 1 - m, gradient)
        update = orthogonalise(rule.nesterov ? mix(m, buffer, 1 - m, gradient) : buffer, rule)
        weights = mix(1 - rate * rule.weight_decay, weights, -rate, update)
    end
    return weights
end

const MUON = (learning_rate=0.1, epsilon=1e-7, weight_decay=0.1, momentum=0.95, nesterov=true,
              ns_steps=5, ns_a=3.4445, ns_b=-4.775, ns_c=2.0315, match_rms_adamw=false)

@testset "Muon reads arrays as Flux lays them out, shard=$shard" for shard in (false, true)
    other = (; MUON..., momentum=0.5, nesterov=false, ns_steps=2, ns_a=2.0, ns_b=-1.5, ns_c=0.5,
             matrix_dimensions=3)
    rules = Any[Any[MUON, (; MUON..., learning_rate=0.05)],
                Any[other, (; other..., match_rms_adamw=true)]]
    # Each with its group. The second lies on both ranks if sharded.
    cases = Any[((12, 5), direction, 1), ((6, 1500), direction, 1), ((12, 5), direction, 1),
                ((8, 4, 3), of_stack, 1), ((2, 2, 3, 16), of_filters, 1),
                ((3, 2, 9), of_filters, 2), ((7, 4), direction, 2)]
    results = job() do context
        weights = Any[noise(case[1], i) for (i, case) in enumerate(cases)]
        parameters = gw.Parameters(weights; group=context.world)
        reducer, optimizer = gw.Reducer(parameters), gw.Optimizer(parameters; shard)
        numbers = [gw.add_group!(optimizer, :muon, 1:5; learning_rate=0.1),
                   gw.add_group!(optimizer, :muon, 6:7; other...)]
        for step in 1:2
            gradients = Any[noise(size(weights[i]), i + 10step + context.rank) for i in 1:7]
            gw.finish!(gw.submit!(reducer, gradients))
            gw.step!(optimizer)
            gw.set_hyperparameters!(optimizer, 1; learning_rate=0.05)
            gw.set_hyperparameters!(optimizer, 2; match_rms_adamw=true)
        end
        (; weights, numbers, kept=gw.hyperparameters(optimizer, 1))
    end
    for (i, (size, orthogonalise, group)) in enumerate(cases)
        means = [mix(0.5, noise(size, seed), 0.5, noise(size, seed + 1)) for seed in i .+ (10, 20)]
        expected = muon_reference(noise(size, i), means, rules[group], orthogonalise)
        @test furthest(results[1].weights[i], expected) < 1e-5
        @test furthest(results[2].weights[i], results[1].weights[i]) == 0
    end
    @test results[1].numbers == [1, 2] && results[1].kept[keys(MUON)] === rules[1][2]
end

@testset "Muon steps fully sharded weights" begin
    size = (150, 60)
    results = job() do context
        group = context.world
        sharding, parameters = gw.Sharding(; group), gw.Parameters(; group)
        gw.add_unit!(sharding, "layer")
        gw.add_tensor!(sharding, Float32, size)
        gw.writing(weight -> copyto!(weight, noise(size, 0)), gw.commit!(sharding), 1)
        gw.add_sharded!(parameters, "weight", sharding, 1)
        accumulator = gw.Accumulator(gw.commit!(parameters))
        optimizer = gw.Optimizer(parameters; shard=true)
        gw.add_group!(optimizer, :muon; learning_rate=0.1)
        gw.add!(accumulator, (weight=noise(size, 1),))
        gw.finish!(gw.end_pass!(accumulator))
        gw.step!(optimizer)
        gw.gathered(copy, sharding, 1)
    end
    expected = muon_reference(noise(size, 0), [noise(size, 1)], [MUON], direction)
    @test all(found -> furthest(found, expected) < 1e-5, results)
end

@testset "Muon resumes from a checkpoint, with local weights that differ in size" begin
    folder, sizes = mktempdir(), [(6, 3), (2, 5)]
    results = job() do context
        size, group = sizes[context.rank+1], context.world
        weights, parameters = Any[ones(6, 3), ones(size)], gw.Parameters(; group)
        gw.add!(parameters, "dense", weights[1])
        gw.add_local!(parameters, "expert", weights[2])
        optimizer, checkpoint = gw.Optimizer(gw.commit!(parameters)), gw.Checkpoint(group)
        gw.add_group!(optimizer, :muon; learning_rate=0.1)
        gw.save(gw.add_optimizer!(checkpoint, optimizer), folder)
        gw.set_hyperparameters!(optimizer; learning_rate=7)
        gw.load!(checkpoint, folder)
        gradients = Any[Float64.(noise(Base.size(it), 1)) for it in weights]
        gw.set_gradients!(parameters, (dense=gradients[1], expert=gradients[2]))
        gw.step!(optimizer)
        zip(weights, gradients)
    end
    for result in results, (found, gradient) in result
        expected = muon_reference(ones(size(found)), [gradient], [MUON], direction)
        @test furthest(found, expected) < 1e-12
    end
end

@testset "a refused Muon group leaves nothing behind" begin
    alone() do group
        parameters = gw.Parameters((a=ones(2, 3), b=ones(3, 2), bias=ones(3)); group)
        optimizer = gw.Optimizer(parameters)
        @test contains(refusal(() -> gw.add_group!(optimizer, :muon)), "needs matrices")
        @test gw.add_group!(optimizer, :muon, :b) == 1
        @test contains(refusal(() -> gw.add_group!(optimizer, :muon, [:a, :b])), "group 0 already")
        @test gw.add_group!(optimizer, :adamw, [:a, :bias]) == 2
        @test gw.rule(optimizer, 1) == :muon && gw.rule(optimizer, 2) == :adamw
        @test contains(refusal(() -> gw.rule(optimizer, 3)), "no group 3")
    end
end

@testset "8-bit state is close and survives a copy, shard=$shard" for shard in (false, true)
    size = (100, 200)
    twos = reshape(reduce(vcat, fill(fill(2.0f0, size[1]), size[2])), size)
    gradient(step, rank) = mix(1, noise(size, 2step + rank), 1, twos)
    initial = (a=mix(1, twos, -1, twos), small=noise((4095,), 0),
               wide=reduce(vcat, fill(ones(64), 64)))
    function train(group, state_bits, moves)
        weights = map(copy, initial)
        parameters = gw.Parameters(weights; group)
        reducer = gw.Reducer(parameters)
        optimizer, next = gw.Optimizer(parameters; shard), gw.Optimizer(parameters; shard)
        for each in (optimizer, next)
            gw.add_group!(each, :sgd; learning_rate=0.1, momentum=0.5, state_bits)
        end
        for step in 1:4
            gw.finish!(gw.submit!(reducer, (a=gradient(step, group.rank),)))
            gw.step!(optimizer)
            moves && step == 2 || continue
            gw.set_state!(next, :a, :momentum_buffer, gw.get_state(optimizer, :a, :momentum_buffer))
            optimizer = gw.set_steps!(next, :a, 2)
        end
        return (; weights.a, bits=[gw.state_bits(optimizer, i) for i in 1:3],
                buffer=gw.get_state(optimizer, :a, :momentum_buffer), slice=gw.slice(optimizer, :a),
                view=gw.state(optimizer, :a, state_bits == 8 ? :packed : :momentum_buffer),
                gw.hyperparameters(optimizer).state_bits)
    end
    expected = buffer = initial.a
    for step in 1:4
        buffer = mix(0.5, buffer, 1, mix(0.5, gradient(step, 0), 0.5, gradient(step, 1)))
        expected = mix(1, expected, -0.1, buffer)
    end
    runs = ((32, true), (8, false), (8, true))
    for (wide, packed, moved) in job(context -> [train(context.world, run...) for run in runs])
        @test (wide.bits, packed.bits, packed.state_bits) == ([32, 32, 64], [8, 32, 64], 8)
        @test furthest(wide.a, expected) < 1e-6 && 1e-6 < furthest(packed.a, expected) < 0.02
        @test furthest(packed.buffer, shard ? buffer[packed.slice] : buffer) < 0.15
        @test furthest(moved.a, packed.a) == 0
        @test packed.view isa Vector{Int32} && furthest(wide.view, wide.buffer) == 0
    end
end

@testset "state is copied by value, whatever the layout" begin
    alone() do group
        optimizer = gw.Optimizer(gw.Parameters((a=transpose(zeros(3, 2)),); group))
        gw.add_group!(optimizer, :adam)
        gw.set_state!(optimizer, :a, :exp_avg, [1.0 2 3; 4 5 6])
        fill!(gw.get_state(optimizer, :a, :exp_avg), 0)
        @test gw.state(optimizer, :a, :exp_avg) == [1 2 3; 4 5 6]
        gw.set_state!(optimizer, :a, :exp_avg_sq, gw.get_state(optimizer, :a, :exp_avg))
        @test gw.get_state(optimizer, :a, :exp_avg_sq) == [1 2 3; 4 5 6]
        @test_throws gw.ArgumentError gw.set_state!(optimizer, :a, :exp_avg, ones(3, 2))
        @test_throws gw.ArgumentError gw.set_state!(optimizer, :a, :exp_avg, ones(Float32, 2, 3))
    end
end
