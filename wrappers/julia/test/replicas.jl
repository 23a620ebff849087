function sgd_over(parameters; options...)
    optimizer = gw.Optimizer(parameters; options...)
    gw.add_group!(optimizer, :sgd; learning_rate=1.0, momentum=0.5)
    return optimizer
end

@testset "a partial gradient is refused until it is averaged" begin
    results = job() do context
        weights, gradient = (a=[0.0],), [4.0 * context.rank]
        parameters = gw.Parameters(weights; group=context.world)
        reducer, optimizer = gw.Reducer(parameters), sgd_over(parameters)
        gw.place_gradients!(parameters, (a=gradient,), :partial)
        refused = refusal(() -> gw.step!(optimizer))
        gw.all_reduce!(context.world, gradient, :mean)
        gw.place_gradients!(parameters, (a=gradient,), :replicated)
        gw.step!(optimizer)
        gw.release!(reducer)
        contains(refused, "not been averaged"), weights.a
    end
    @test results == fill((true, [-2]), 2)
end

@testset "local and frozen parameters stay out of the reducer" begin
    results = job() do context
        rank, parameters = context.rank, gw.Parameters(; group=context.world)
        common, expert = zeros(20_000), fill(1.0rank, 1 + 7rank)
        gw.add!(parameters, :frozen, ones(1))
        gw.add!(parameters, :common, common)
        gw.add_local!(parameters, "expert $rank", expert)
        gw.broadcast!(gw.commit!(parameters))
        reducer = gw.Reducer(parameters; keys=2:3, require_all=true)
        optimizer = sgd_over(parameters; shard=true, max_gradient_norm=100)
        gw.set_gradients!(parameters, "expert $rank" => ones(length(expert)))
        fill!(gw.buffer(reducer, :common), 0)[end] = 8rank
        gw.finish!(gw.submit_buffers!(reducer))
        norm = gw.report(gw.step!(optimizer)).gradient_norm
        (; norm, common=common[end], expert, used=gw.used(reducer),
         slices=[gw.slice(optimizer, place) for place in 2:3],
         kept=length(gw.state(optimizer, :common, :momentum_buffer)),
         refused=refusal(() -> gw.buffer(reducer, :frozen)))
    end
    for (rank, (; norm, common, expert, used, slices, kept, refused)) in zip(0:1, results)
        @test (norm, common, expert) == (5, -4, fill(rank - 1, 1 + 7rank))
        @test used == [0, 1, 0] && contains(refused, "not among those")
        @test length(slices[1]) == kept && slices[2] == eachindex(expert)
    end
    @test sort([results[1].slices[1]; results[2].slices[1]]) == 1:20_000
end

@testset "checksums differ where copies do" begin
    results = job() do context
        weights = (same=[1.0, 2.0], drifted=[1.0, context.rank])
        parameters = gw.Parameters(weights; group=context.world)
        gw.set_gradients!(parameters, (same=[context.rank, 0.0],))
        gw.checksums(parameters; gradients=true), gw.checksums(parameters, :drifted; sample=9)
    end
    (whole, sampled), (other_whole, other_sampled) = results
    @test (whole .!= other_whole) == [0, 1, 1, 0] && whole[4] == 0
    @test only(sampled) != only(other_sampled)
end

@testset "a named barrier gives the largest flags, or both names" begin
    results = job() do context
        world, rank = context.world, context.rank
        flags = gw.named_barrier!(world, "save()", [rank, -rank])
        wait(gw.named_barrier!(world, :load; wait=false))
        flags, refusal(() -> gw.named_barrier!(world, rank == 0 ? "save()" : "step()"))
    end
    for (flags, refused) in results
        @test flags == [1, 0] && contains(refused, "save()") && contains(refused, "step()")
    end
end

@testset "16 bits add up in Float32 unless less is asked for" begin
    gw.Context() do context
        for (accumulate_in_16_bits, expected) in (false => 2052, true => 2048)
            parameters = gw.Parameters((a=Float16[0],); group=context.world)
            reducer = gw.Reducer(parameters; accumulate_in_16_bits)
            foreach(term -> gw.accumulate!(reducer, (a=Float16[term],)), [2048, 1, 1, 1])
            gw.finish!(gw.submit!(reducer, (a=Float16[1],)))
            @test gw.gradient(parameters, :a) == [expected]
        end
        total, master = Float16[2048], Float32[0]
        foreach(_ -> gw.accumulate!(total, Float16[1], master, context), 1:4)
        @test total == master == [2052]
    end
end

@testset "a dynamic loss scale stops at its floor, and an empty list takes no step" begin
    alone() do group
        parameters = gw.set_gradients!(gw.Parameters((a=[0.0],); group), (a=[NaN],))
        optimizer = sgd_over(parameters; loss_scale=16, dynamic_loss_scale=true, min_loss_scale=3)
        @test [gw.report(gw.step!(optimizer)).loss_scale for _ in 1:4] == [8, 4, 3, 3]
        empty = gw.Optimizer(gw.Parameters(; group))
        @test contains(refusal(() -> gw.step!(empty)), "no parameters")
    end
end
