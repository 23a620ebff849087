# Run all files, or those named: julia runtests.jl training tasks
# Ranks are tasks of one thread here, so a wait that held its thread would stop every test.

import Gradwire as gw
using Test

"Runs `body(context)` as each of `ranks` ranks, and returns what each returned."
function job(@nospecialize(body), ranks::Int=2; transport::Symbol=:auto)
    name = "julia tests $(getpid()) $(time_ns())"
    tasks = map(0:ranks-1) do rank
        @async gw.Context(; rank, ranks, job=name, timeout=60, threads=1, transport) do context
            Base.inferencebarrier(body)(context)
        end
    end
    waitall(tasks; failfast=false)
    return Any[fetch(task) for task in tasks]
end

alone(@nospecialize(body)) = gw.Context(context -> Base.inferencebarrier(body)(context.world))

"What `body` throws, as it is shown."
function refusal(@nospecialize(body))
    try
        body()
    catch error
        return sprint(showerror, error)
    end
    return "nothing was thrown"
end

"The bytes of memory that this process holds."
resident() = parse(Int, split(read("/proc/self/statm", String))[2]) * @ccall(getpagesize()::Cint)

const FILES = ["arrays", "collectives", "training", "checkpoints", "optimizers", "replicas",
               "sharding", "tables", "pipelines", "tasks", "lifetimes"]

@testset "Gradwire" verbose = true begin
    @testset "$name" for name in (isempty(ARGS) ? FILES : ARGS)
        include("$name.jl")
    end
end
