@testset "a wait lets timers and the collector run, and may time out" begin
    results = job() do context
        values = [1.0]
        if context.rank == 1
            gw.receive(gw.Channel(0, "go"; group=context.world))
            sleep(0.05)
            GC.gc(false)
            return gw.all_reduce!(context.world, values)
        end
        request = gw.all_reduce!(context.world, values; wait=false)
        early = gw.isdone(request), wait(request; timeout=0.01)
        gw.send(gw.Channel(1, "go"; group=context.world), ())
        early, wait(request), values
    end
    @test results == [((false, false), true, [2]), [2]]
end

@testset "more calls may block than a thread pool has threads" begin
    @test job(context -> gw.all_reduce!(context.world, [1.0]), 9) == fill([9], 9)
end

# Runs `call` as a task, and throws into it once it sleeps.
function interrupted(@nospecialize(call))
    task = @async refusal(call)
    while !(task.queue isa Base.IntrusiveLinkedList) || task.queue === Base.workqueue_for(1).queue
        yield()
    end
    schedule(task, InterruptException(); error=true)
    return fetch(task)
end

@testset "an interrupted call aborts its group" begin
    for call in (gw.barrier, world -> gw.split(world, 0))
        over = Base.Event()
        results = job() do context
            if context.rank == 1
                wait(over)
                return refusal(() -> call(context.world))
            end
            message = interrupted(() -> call(context.world))
            notify(over)
            message
        end
        @test startswith(results[1], "InterruptException")
        @test occursin(r"^Gradwire.AbortedError.*interrupted by InterruptException", results[2])
    end
end

@testset "an interrupted wait leaves the work running" begin
    over = Base.Event()
    results = job() do context
        context.rank == 1 && wait(over)
        values = [1.0]
        request = gw.all_reduce!(context.world, values; wait=false)
        context.rank == 0 && (interrupted(() -> wait(request)); notify(over))
        wait(request)
        values
    end
    @test results == [[2], [2]]
end

@testset "a handle may be released while another task waits on it" begin
    over = Base.Event()
    results = job() do context
        context.rank == 1 && (wait(over); return gw.barrier(context.world))
        request = gw.barrier(context.world; wait=false)
        waiter = @async wait(request)
        while (@atomic request.reference.users) == gw.OWNER
            yield()
        end
        gw.release!(request)
        notify(over)
        fetch(waiter), refusal(() -> wait(request))
    end
    @test results[1] == (true, "Gradwire.StateError: this Request has been released")
end

@testset "a rank that never comes is a deadline" begin
    @test_throws gw.DeadlineError gw.Context(; rank=0, ranks=2, job="late $(getpid())", timeout=0.1)
end
