# A call that blocks holds its thread, and with it every task that needs that thread. So it runs on
# a thread outside Julia's pools, while its task sleeps. `@threadcall` has only four of those, which
# calls that depend on each other could exhaust. Ours grow in number as needed and are kept, because
# Julia never reuses the id of a thread that has ended.

mutable struct Job
    const call::Any
    const woken::Base.Event
    @atomic is_done::Bool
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

function mark_done(job::Job)
    @atomic job.is_done = true
    notify(job.woken)
end

# Ctrl-C comes between the waits, since inside one it can leave the event's lock broken.
function await(job::Job)
    while !(@atomic job.is_done)
        disable_sigint(() -> wait(job.woken))
    end
end

# With several threads, Julia may hold Ctrl-C back until the task that waits next runs. So the
# library's interrupt callback wakes that task now and then.
function wake_waiter(address::Address)::Int32
    notify((unsafe_pointer_to_objref(address)::Job).woken)
    return 0
end

@noinline function serve_one()
    job = take!(JOBS)
    gw_set_interrupt(@cfunction(wake_waiter, Int32, (Address,)), pointer_from_objref(job))
    perform(job)
    gw_set_interrupt(C_NULL, C_NULL)
    Threads.atomic_add!(IDLE_THREADS, 1)
    mark_done(job)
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
    job = Job(call, Base.Event(true), false, false, nothing)
    if Base.generating_output()  # no thread may outlive a package's precompilation
        @async (perform(job); mark_done(job))
        return job
    end
    disable_sigint() do
        claim_idle_thread() || start_thread()
        put!(JOBS, job)
    end
    return job
end

function outcome(job::Job)
    await(job)
    return job.failed ? throw(job.result) : job.result
end
