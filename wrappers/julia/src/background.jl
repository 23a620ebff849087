# A call that blocks holds its thread, and with it every task that needs that thread. So it runs on
# a thread outside Julia's pools, while its task sleeps. `@threadcall` has only four of those, which
# calls that depend on each other could exhaust. Ours grow in number as needed and are kept, because
# Julia never reuses the id of a thread that has ended.

mutable struct Job
    const call::Any
    const done::Base.Event
    failed::Bool
    result::Any
end

const JOBS = Base.Channel{Job}(Inf)
const IDLE_THREADS = Threads.Atomic{Int}(0)

function perform(job::Job)
    try
        job.result = invokelatest(job.call)
    catch error
        job.result, job.failed = error, true
    end
end

@noinline function serve_one()
    job = take!(JOBS)
    perform(job)
    Threads.atomic_add!(IDLE_THREADS, 1)
    notify(job.done)
    return nothing
end

function serve(::Address)::Address
    while true
        serve_one()
    end
end

function claim_idle_thread()
    while (idle = IDLE_THREADS[]) > 0
        Threads.atomic_cas!(IDLE_THREADS, idle, idle - 1) == idle && return true
    end
    return false
end

function start_thread()
    thread, body = Ref{Culong}(), @cfunction(serve, Address, (Address,))
    status = @ccall pthread_create(thread::Ptr{Culong}, C_NULL::Address, body::Address,
                                   C_NULL::Address)::Cint
    status == 0 || throw(OperatingSystemError("cannot start a thread: $(Libc.strerror(status))"))
end

function in_background(@nospecialize(call))
    job = Job(call, Base.Event(), false, nothing)
    if Base.generating_output()  # no thread may outlive a package's precompilation
        @async (perform(job); notify(job.done))
        return job
    end
    disable_sigint() do
        claim_idle_thread() || start_thread()
        put!(JOBS, job)
    end
    return job
end

function outcome(job::Job)
    wait(job.done)
    return job.failed ? throw(job.result) : job.result
end
