@testset "each collective on three ranks" begin
    results = job(3) do context
        (; world, rank) = context
        mine = [1.0, 2.0, 3.0] * (rank + 1)
        pending = copy(mine)
        request = gw.all_reduce!(world, pending, :max; wait=false)
        shared = gw.Tensor(Float64, (3,); shared=context)
        copyto!(gw.array(shared), mine)
        gw.barrier(world)
        (sum=gw.all_reduce!(world, copy(mine)),
         mean=gw.array(gw.all_reduce!(world, shared, :mean)),
         max=gw.isdone(request) && pending,
         part=gw.reduce_scatter!(world, mine, zeros([2, 0, 1][rank+1]); counts=[2, 0, 1]),
         columns=gw.all_gather!(world, mine, zeros(3, 3)),
         swapped=gw.all_to_all!(world, mine, zeros(3)),
         uneven=gw.all_to_all!(world, mine, zeros(rank == 2 ? 9 : 0); input_counts=[0, 0, 3],
                               output_counts=fill(rank == 2 ? 3 : 0, 3)),
         root=gw.broadcast!(world, copy(mine), 2),
         counters=gw.counters(context))
    end
    for (place, result) in enumerate(results)
        @test result.sum == [6, 12, 18]
        @test result.mean ≈ [2, 4, 6]
        @test result.max == result.root == [3, 6, 9]
        @test result.part == [[6, 12], Int[], [18]][place]
        @test result.columns == [1 2 3; 2 4 6; 3 6 9]
        @test result.swapped == [1, 2, 3] * place
        @test result.uneven == (place == 3 ? [1, 2, 3, 2, 4, 6, 3, 6, 9] : Int[])
        @test result.counters.collectives >= 9 && result.counters.bytes_sent > 0
        @test result.counters.slowest_rank in (nothing, 0, 1, 2)
    end
end

@testset "a sparse average lands in the caller's tensor" begin
    results = job() do context
        indices, values = context.rank == 0 ? ([1, 4], [2.0 4.0]) : ([4], fill(6.0, 1, 1))
        gw.rows(gw.all_reduce!(context.world, gw.SparseTensor(indices, values, 4), :mean))
    end
    @test results[1] == results[2] == (indices=[1, 4], values=[1.0 5.0])
end

@testset "groups" begin
    results = job(4) do context
        (; world, rank) = context
        part = gw.split(world, rank == 1 ? nothing : 0, -rank)
        (; pipeline, replicas) = gw.grid(world, 2)
        members(group) = Int[gw.job_rank(group, i) for i in 0:group.size-1]
        close(context)
        (part === nothing ? nothing : members(part), members(pipeline), members(replicas),
         refusal(() -> gw.barrier(world)))
    end
    @test results[2][1:3] == (nothing, [0, 1], [1, 3])
    @test results[3][1:3] == ([3, 2, 0], [2, 3], [0, 2])
    @test startswith(results[1][4], "Gradwire.StateError")
end

@testset "the survivors of a rank that left go on" begin
    results = job(3) do context
        context.rank == 1 && return nothing
        lost = refusal(() -> gw.barrier(context.world))
        survivors = gw.shrink!(context)
        lost, gw.all_reduce!(context.world, [context.rank + 1.0]), gw.job_rank(survivors, 1)
    end
    for (lost, total, second) in results[[1, 3]]
        @test startswith(lost, "Gradwire.PeerError: rank 1")
        @test total == [4] && second == 2
    end
end

@testset "ranks that disagree are both told" begin
    messages = job(context -> refusal(() -> gw.all_reduce!(context.world, ones(8 - 2context.rank))))
    for message in messages
        @test occursin(r"^Gradwire.MismatchError.*8.*6", message)
    end
end

@testset "a do block that throws aborts the other ranks" begin
    message = Ref("")
    @test_throws Exception job() do context
        held = gw.Checkpoint(context.world)
        GC.@preserve held if context.rank == 0
            error("broken")
        else
            message[] = refusal(() -> gw.barrier(context.world))
        end
    end
    @test occursin(r"^Gradwire.AbortedError.*threw ErrorException", message[])
end

@testset "ranks meet through an exchange on the caller's task" begin
    boxes = [Base.Channel{Vector{UInt8}}(Inf) for _ in 1:2]
    tasks = map(0:1) do rank
        @async begin
            caller = current_task()
            function exchange(mine)
                current_task() === caller || error("on another task")
                put!(boxes[2-rank], mine)
                theirs = take!(boxes[rank+1])
                rank == 0 ? [mine; theirs] : [theirs; mine]
            end
            gw.Context(; rank, ranks=2, exchange) do context
                gw.all_reduce!(context.world, [rank + 1.0])
            end
        end
    end
    @test fetch(tasks[1]) == fetch(tasks[2]) == [3]
    @test refusal(() -> gw.Context(; rank=0, ranks=2, exchange=_ -> error("mine"))) == "mine"
    @test contains(refusal(() -> gw.Context(; rank=0, ranks=2, exchange=identity)), "must return")
end

@testset "bad arguments are named" begin
    alone() do world
        @test contains(refusal(() -> gw.all_reduce!(world, [1.0], :median)),
                       "there is no reduction \"median\", only sum, mean, min, max")
        @test contains(refusal(() -> gw.broadcast!(world, [1.0], 2^32)), "root is 4294967296")
        @test contains(refusal(() -> gw.all_gather!(world, [1], [1]; counts=[1, 0])), "2 counts")
        @test contains(refusal(() -> gw.abort(world, "a\0b")), "reason has a zero byte")
    end
    @test contains(refusal(() -> gw.Context(; timeuot=1)), "there is no option timeuot")
    @test contains(refusal(() -> gw.Context(; threads=1.5)), "threads is 1.5")
end
