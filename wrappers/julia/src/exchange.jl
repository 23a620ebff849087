# Joining a job through an all-gather of the caller's.

# The library's thread asks, and the caller's task answers: MPI may insist on its own thread.
mutable struct Exchange
    const questions::Base.Channel{Vector{UInt8}}
    const answers::Base.Channel{Vector{UInt8}}
end

function gather(user::Address, mine::Ptr{UInt8}, bytes::Int64, everyone::Ptr{UInt8})::Int32
    channels = unsafe_pointer_to_objref(user)::Exchange
    try
        put!(channels.questions, copy(unsafe_wrap(Array, mine, bytes)))
        answer = take!(channels.answers)
        copyto!(unsafe_wrap(Array, everyone, length(answer)), answer)
        return 0
    catch
        return 1
    end
end

function join_through(join_job, options::gw_context_options, exchange)
    channels = Exchange(Base.Channel{Vector{UInt8}}(1), Base.Channel{Vector{UInt8}}(1))
    options.exchange = @cfunction(gather, Int32, (Address, Ptr{UInt8}, Int64, Ptr{UInt8}))
    options.exchange_user = pointer_from_objref(channels)
    job = in_background() do
        try
            GC.@preserve channels join_job()
        finally
            close(channels.questions)
        end
    end
    try
        for mine in channels.questions
            bytes, everyone = length(mine) * options.ranks, exchange(mine)
            everyone isa AbstractArray{UInt8} && length(everyone) == bytes ||
                throw(ArgumentError("exchange must return all ranks' bytes, $bytes in all"))
            put!(channels.answers, vec(collect(everyone)))
        end
    finally
        close(channels.answers)
    end
    return outcome(job)
end
