# Two ranks with several threads each, over UCX. Julia stops threads for the collector by SIGSEGV,
# so a library that took that signal over would crash here.

using Test

# Each signal's handler, mask and flags, and this thread's alternate stack.
function signal_state()
    actions = map(1:64) do signal
        action = zeros(UInt64, 32)
        @ccall sigaction(signal::Cint, C_NULL::Ptr{Cvoid}, action::Ptr{UInt64})::Cint
        (action[1], action[2], action[18] % UInt32)
    end
    stack = zeros(UInt64, 3)
    @ccall sigaltstack(C_NULL::Ptr{Cvoid}, stack::Ptr{UInt64})::Cint
    return actions, stack
end

const BEFORE = signal_state()

import Gradwire as gw

const WORKERS, ROUNDS = 3, 40

function reduce_garbage(group::gw.Group)
    for round in 1:ROUNDS
        count = 1 << (round % 18)
        gw.all_reduce!(group, ones(count); wait=false)  # nothing refers to it or its array
        dense = gw.all_reduce!(group, fill(round + group.rank + 0.0, count))
        sparse = gw.SparseTensor([round, 50 + group.rank, round], ones(count % 7 + 1, 3), 60)
        (; indices, values) = gw.rows(gw.all_reduce!(group, sparse))
        count_of = (4, 1, 1)
        all(==(2round + 1), dense) && indices == [round, 50, 51] || return false
        all(place -> values[place] == count_of[place[2]], CartesianIndices(values)) || return false
    end
    return true
end

# Each task fails with a message of its own, and yields so that it may change thread.
function keeps_its_messages(task::Int)
    for round in 1:ROUNDS
        extent = -(1000task + round)
        error = try
            gw.Tensor(Float32, (extent,))
        catch caught
            yield()
            caught
        end
        contains(error.msg, "[$extent]") || return false
    end
    return true
end

function under_collection(body)
    over = Threads.Atomic{Bool}(false)
    collector = Threads.@spawn while !over[]
        GC.gc(false)
        sleep(0.002)
    end
    try
        return body()
    finally
        over[] = true
        wait(collector)
    end
end

const context = gw.Context(; transport=:ucx, threads=2)
const world = context.world

@testset "threads" begin
    @test Threads.nthreads() == WORKERS && context.info.transport == "ucx"
    @test signal_state() == BEFORE

    @testset "collectives and errors on all threads, under heavy collection" begin
        groups = [gw.split(world, 0) for _ in 1:WORKERS]
        under_collection() do
            tasks = [Threads.@spawn(reduce_garbage(group)) for group in groups]
            append!(tasks, [Threads.@spawn(keeps_its_messages(task)) for task in 1:8])
            @test all(fetch, tasks)
        end
    end

    @testset "a failure found on another thread keeps its message" begin
        group = gw.split(world, 0)
        if world.rank == 0
            waiter = Threads.@spawn try gw.split(group, 0) catch error error end
            @test contains(fetch(waiter).msg, "rank 1 has had enough")
        else
            gw.abort(group, "rank 1 has had enough")
        end
        gw.barrier(world)
    end

    @testset "the collector runs while a thread is inside the library" begin
        group = gw.split(world, 0)
        if world.rank == 0
            blocked = Threads.@spawn gw.Native.gw_barrier(group, nothing)
            while (@atomic group.reference.users) == gw.OWNER
                sleep(0.01)
            end
            GC.gc()
            gw.barrier(world)
            @test fetch(blocked) == gw.Native.GW_OK
        else
            gw.barrier(world)
            gw.barrier(group)
        end
    end

    @testset "Ctrl-C ends a wait and aborts its group" begin
        # Often, since Julia only now and then holds one back.
        for _ in 1:20
            group, main = gw.split(world, 0), current_task()
            if world.rank == 0
                Base.exit_on_sigint(false)
                presser = Threads.@spawn begin
                    while main.queue === nothing
                        sleep(0.01)
                    end
                    @ccall kill(getpid()::Cint, Base.SIGINT::Cint)::Cint
                end
                @test_throws InterruptException gw.barrier(group)
                wait(presser)
            end
            gw.barrier(world)
            @test_throws gw.AbortedError gw.barrier(group)
        end
    end

    close(context)
    gw.release!(context)
    GC.gc()
    @test signal_state() == BEFORE
end
