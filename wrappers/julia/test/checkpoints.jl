holding(group, tree) = gw.add_tensor!(gw.Checkpoint(group), "", tree)

@testset "arrays are free during a save, and its request holds none" begin
    folder = mktempdir()
    results = job() do context
        weights, loaded = fill(0x03, 1 << 22), zeros(UInt8, 1 << 22)
        checkpoint = holding(context.world, (; weights))
        is_pinned() = @lock gw.PINS_LOCK any(pin -> pin.owner[2] === weights.ref, gw.PINS)
        request, pinned = gw.save(checkpoint, folder; wait=false), [is_pinned()]
        gw.release!(checkpoint)
        push!(pinned, is_pinned())
        fill!(weights, 0x04)
        ended = wait(request) && gw.isdone(request)
        gw.load!(holding(context.world, (weights=loaded,)), folder)
        pinned, ended, loaded == fill(0x03, 1 << 22)
    end
    @test results == fill(([true, false], true, true), 2)
end

@testset "a failed save is reported once, even if its request is dropped" begin
    blocked, free = mktempdir(), mktempdir()
    # No manifest can take a folder's place, which a save only finds out at its end.
    mkpath("$blocked/gradwire-manifest.json/inside")
    results = job() do context
        checkpoint = holding(context.world, (a=[1.0],))
        request = gw.save(checkpoint, blocked; wait=false)
        waited = refusal(() -> wait(request))
        gw.release!(gw.save(checkpoint, blocked; wait=false))
        waited, refusal(() -> gw.save(checkpoint, free)), gw.save(checkpoint, free)
    end
    for (waited, dropped, after) in results
        @test all(contains("the background save to $blocked failed"), (waited, dropped))
        @test after === nothing
    end

    alone() do group
        checkpoint = holding(group, (a=zeros(UInt8, 1 << 24),))
        request = gw.save(checkpoint, blocked; wait=false)
        waiter = @async refusal(() -> wait(request))
        yield()
        istaskdone(waiter) && return  # the save was too quick to interrupt
        schedule(waiter, InterruptException(); error=true)
        @test contains(fetch(waiter), "InterruptException")
        sleep(0.5)
        @test contains(refusal(() -> gw.latest_checkpoint(free, group)), "background save")
    end
end

@testset "numbered saves keep the latest" begin
    parent = joinpath(mktempdir(), "runs")
    results = job() do context
        a, seen = [0], Any[gw.latest_checkpoint(parent, context.world)]
        checkpoint = holding(context.world, (; a))
        for (number, keep) in Any[(0, nothing), (8, nothing), (9, 2), (10, 2)]
            a[1] = number
            gw.save_numbered(checkpoint, parent, number; keep, wait=isodd(number))
            push!(seen, gw.latest_checkpoint(parent, context.world) => readdir(parent))
        end
        gw.load!(checkpoint, "$parent/step-9")
        (; a, seen, none_kept=refusal(() -> gw.save_numbered(checkpoint, parent, 11; keep=0)),
         negative=refusal(() -> gw.save_numbered(checkpoint, parent, -1; wait=false)))
    end
    for (; a, seen, none_kept, negative) in results
        @test seen == [nothing, "$parent/step-0" => ["step-0"],
                       "$parent/step-8" => ["step-0", "step-8"],
                       "$parent/step-9" => ["step-8", "step-9"],
                       "$parent/step-10" => ["step-10", "step-9"]]
        @test a == [9] && contains(none_kept, "keep is 0") && contains(negative, "number is -1")
    end
end

@testset "a load converts floats, and may leave new rows" begin
    folder = mktempdir()
    results = job() do context
        gw.save(holding(context.world, (table=[0.1 2; 3 4],)), folder)
        table = fill(9f0, 2, 3)
        checkpoint = holding(context.world, (; table))
        refused = refusal(() -> gw.load!(checkpoint, folder))
        gw.load!(gw.allow_new_rows!(checkpoint), folder)
        contains(refused, "table"), table
    end
    @test results == fill((true, Float32[0.1 2 9; 3 4 9]), 2)
end

@testset "a reader describes, exports and verifies, on one rank" begin
    saved, whole, parts = mktempdir(), mktempdir(), mktempdir()
    weights = (a=Float32[1 2 3; 4 5 6], b=collect(1.0:1000))
    job() do context
        checkpoint = gw.set_value!(holding(context.world, weights), "epoch", "1")
        gw.save(gw.set_value!(checkpoint, "é", ""), saved)
    end
    files = filter(endswith(".safetensors"), readdir(saved; join=true))
    alone() do group
        reader = gw.CheckpointReader(saved, group)
        @test reader.info.version > 0 && reader.info.values == 2
        @test (reader.info.files, reader.info.bytes) == (length(files), sum(filesize, files))
        @test gw.saved_values(reader) == Dict("epoch" => "1", "é" => "")

        gw.export_weights(reader, whole)
        gw.export_weights(reader, parts; dtype=Float16, max_file_bytes=1000)
        for (folder, count, types) in ((whole, 1, [Float32, Float64]), (parts, 2, fill(Float16, 2)))
            plain, loaded = gw.CheckpointReader(folder, group), map(zero, weights)
            @test (plain.info.version, plain.info.files) == (0, count)
            @test [gw.tensors(plain)[key].eltype for key in ("a", "b")] == types
            gw.load!(holding(group, loaded), plain)
            @test loaded == weights
        end

        @test gw.verify(reader) === nothing
        data = read(files[1])
        data[end] ⊻= 1
        write(files[1], data)
        @test_throws gw.CorruptError gw.verify(reader)
    end
end
