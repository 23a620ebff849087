@testset "a message keeps types, sizes and order, and gradients come back" begin
    hidden = Float16[1 2 3; 4 5 6]
    results = job() do context
        gw.Channel(1 - context.rank, "stages"; group=context.world) do channel
            if context.rank == 0
                sent = gw.Message((BitVector([1, 0]), [2^53 + 1], nothing))
                gw.add!(sent, hidden'; needs_gradient=true)
                gw.add!(sent, gw.SparseTensor([3], ones(2, 1), 3))
                gw.send(channel, sent)
                return Any[entry for entry in gw.receive(channel; reply_to=sent)]
            end
            message = gw.Message()
            wait(gw.receive!(channel, message; wait=false))
            gradients = Any[gw.needs_gradient(message, i) ? -message[i] : nothing for i in 1:5]
            gw.send(channel, gw.reply(message, gradients))
            entries = Any[entry for entry in message]
            empty!(message)
            entries
        end
    end
    GC.gc(false)
    gradients, entries = results
    @test typeof(entries[1]) == Vector{Bool} && typeof(entries[4]) == Matrix{Float16}
    @test entries[1:4] == [[true, false], [2^53 + 1], nothing, [1 4; 2 5; 3 6]]
    @test gw.rows(entries[5]) == (indices=[3], values=ones(2, 1))
    @test gradients == [nothing, nothing, nothing, [-1 -4; -2 -5; -3 -6], nothing]
end

@testset "partitioned entries are put together again" begin
    results = job(4) do context
        (; pipeline, replicas) = gw.grid(context.world, 2)
        channel = gw.Channel(1 - pipeline.rank, "split"; group=pipeline, partition=replicas)
        pipeline.rank == 0 && gw.send(channel, gw.add!(gw.Message(), [1.0, 2, 3]; partitioned=true))
        message = pipeline.rank == 0 ? nothing : gw.receive(channel)
        gw.barrier(context.world)
        message
    end
    for message in results[[2, 4]]
        @test message[end] == [1, 2, 3] && gw.partitioned(message, 1)
    end
end

@testset "a transient entry may change at once" begin
    results = job() do context
        channel = gw.Channel(1 - context.rank, "transient"; group=context.world)
        values = ones(UInt8, 2^21)  # bytes, which even the interpreter fills and compares quickly
        request = gw.send(channel, gw.add!(gw.Message(), values; transient=true); wait=false)
        fill!(values, 0x00)
        gw.barrier(context.world)
        received = gw.receive(channel)[1]
        wait(request)
        received
    end
    @test all(==(ones(UInt8, 2^21)), results)
end

@testset "what a message cannot be is refused" begin
    @test contains(refusal(() -> gw.Message([1.0])), "put this one in a tuple")
    message = gw.Message(([1.0],))
    @test_throws BoundsError message[0]
    @test_throws gw.ArgumentError gw.reply(message, ([1.0],))
end

@testset "stages and micro-batches count from 1" begin
    schedule = gw.Schedule("1f1b"; rank=1, ranks=2, microbatches=2)
    @test schedule[1] == gw.Instruction(:receive_activations, 2, 1, 0)
    @test filter(instruction -> instruction.peer === nothing, collect(schedule)) ==
          [gw.Instruction(action, 2, i, nothing) for i in 1:2 for action in (:forward, :backward)]
    @test_throws BoundsError schedule[end+1]
end
