# Joining a job through an all-gather of the caller's.

# The library's thread asks, and the caller's task answers: MPI may insist on its own thread.
mutable struct Meeting
    const questions::Base.Channel{Vector{UInt8}}
    const answers::Base.Channel{Vector{UInt8}}
end

function gather(user::Address, mine::Ptr{UInt8}, bytes::Int64, everyone::Ptr{UInt8})::Int32
    meeting = unsafe_pointer_to_objref(user)::Meeting
    try
        put!(meeting.questions, copy(unsafe_wrap(Array, mine, bytes)))
        answer = take!(meeting.answers)
        copyto!(unsafe_wrap(Array, everyone, length(answer)), answer)
        return 0
    catch
        return 1
    end
end

function meet(join_job, options::gw_context_options, exchange)
    meeting = Meeting(Base.Channel{Vector{UInt8}}(1), Base.Channel{Vector{UInt8}}(1))
    options.exchange = @cfunction(gather, Int32, (Address, Ptr{UInt8}, Int64, Ptr{UInt8}))
    options.exchange_user = pointer_from_objref(meeting)
    job = in_background() do
        try
            GC.@preserve meeting join_job()
        finally
            close(meeting.questions)
        end
    end
    try
        for mine in meeting.questions
            bytes, everyone = length(mine) * options.ranks, exchange(mine)
            everyone isa AbstractArray{UInt8} && length(everyone) == bytes ||
                throw(ArgumentError("exchange must return all ranks' bytes, $bytes in all"))
            put!(meeting.answers, vec(collect(everyone)))
        end
    finally
        close(meeting.answers)
    end
    return outcome(job)
end
