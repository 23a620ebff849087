"""
    Request

Work in flight, from a call with `wait=false`. Its arrays stay alive until it ends, even if the
request is dropped, and must be left alone until then; a [`save`](@ref) works from a copy, and holds
none. See [`wait`](@ref) and [`isdone`](@ref).
"""
struct Request <: Handle
    reference::Reference
    is_save::Bool
end

Request(reference::Reference) = Request(reference, false)

# How long a wait may hold its thread. Most end sooner, and are spared waking another.
const PATIENCE_SECONDS = 0.001

"""
    wait(request; timeout=Inf) -> Bool

Waits for the work while other tasks run, and throws its error, if any. Returns `false` if `timeout`
seconds pass first. After that, or Ctrl-C, the work goes on and may be waited for again.
"""
function Base.wait(request::Request; timeout::Real=Inf)
    timeout >= 0 || throw(ArgumentError("timeout is $timeout, but must be 0 or more"))
    gw_request_wait(request, min(Float64(timeout), PATIENCE_SECONDS)) == GW_OK && return true
    timeout <= PATIENCE_SECONDS && return false
    request.is_save && return poll(request, timeout - PATIENCE_SECONDS)
    rest = Float64(isinf(timeout) ? GW_UNTIL_DONE : timeout - PATIENCE_SECONDS)
    return outcome(in_background(() -> gw_request_wait(request, rest)))::Int32 == GW_OK
end

const POLL_SECONDS = 0.005

# The library counts a save's failure as reported once any wait has returned it. A wait on another
# thread would outlive Ctrl-C, and take the failure with nobody to tell.
function poll(request::Request, timeout::Real)
    began = time_ns()
    while (left = timeout - (time_ns() - began) / 1e9) > 0
        sleep(min(left, POLL_SECONDS))
        isdone(request) && return true
    end
    return false
end

"""
    isdone(request) -> Bool

Whether the work has ended. Throws its error, if any.
"""
isdone(request::Request) = wait(request; timeout=0)

is_alone(groups) = all(group -> group.size == 1, groups)

function ignoring_errors(body)
    try
        body()
    catch error
        error isa Error || rethrow()
    end
end

# An interrupted caller has no request with which to learn when its arrays are its own again. So
# its groups are aborted, and the work has ended before the interruption is passed on.
function interrupt(groups, @nospecialize(cause))
    for group in groups
        ignoring_errors(() -> abort(group, "interrupted by $(nameof(typeof(cause)))"))
    end
end

# Calls a function whose last argument is a request. Returns that, or waits and returns `result`.
function start(call, groups, should_wait::Bool, result, arguments...)
    should_wait || return Request(create(call, arguments...))
    if is_alone(groups)
        call(arguments..., nothing)
    else
        complete(made -> call(arguments..., made), groups)
    end
    return result
end

function complete(begin_work, groups)
    request = Ref{Union{Request,Nothing}}(nothing)
    try
        disable_sigint(() -> request[] = Request(create(begin_work)))
        wait(request[]::Request)
    catch cause
        if !(cause isa Error) && request[] !== nothing
            interrupt(groups, cause)
            ignoring_errors(() -> gw_request_wait(request[], GW_UNTIL_DONE))
        end
        rethrow()
    finally
        release!(request[])
    end
end

# Makes a call that blocks and has no request, while other tasks run.
function yielding(@nospecialize(call), groups)
    job = in_background(call)
    try
        await(job)
    catch cause
        interrupt(groups, cause)
        await(job)
        rethrow()
    end
    return outcome(job)
end

# The same for a call that is quick unless it has other ranks to wait for.
collectively(@nospecialize(call), groups) = is_alone(groups) ? call() : yielding(call, groups)
