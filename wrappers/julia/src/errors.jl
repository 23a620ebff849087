"""
    Error <: Exception

What Gradwire throws. There is a subtype for each status of the library, with the cause in `msg`.
"""
abstract type Error <: Exception end

Base.showerror(io::IO, error::Error) =
    print(io, "Gradwire.", nameof(typeof(error)), ": ", error.msg)

const ERRORS = Dict{Int32,DataType}()

for (name, status, doc) in (
    (:ArgumentError, GW_ERROR_ARGUMENT, "An argument or setting is wrong: fix the call."),
    (:StateError, GW_ERROR_STATE, "The call is out of order: fix the sequence."),
    (:UnsupportedError, GW_ERROR_UNSUPPORTED, "Valid, but not something Gradwire does."),
    (:UnavailableError, GW_ERROR_UNAVAILABLE, "The library or a back end is missing."),
    (:OutOfMemoryError, GW_ERROR_MEMORY, "The library ran out of memory."),
    (:OperatingSystemError, GW_ERROR_SYSTEM, "The operating system or a back end refused."),
    (:MismatchError, GW_ERROR_MISMATCH, "Ranks disagree: fix the program."),
    (:DeadlineError, GW_ERROR_TIMEOUT, "The deadline passed while waiting for a rank."),
    (:PeerError, GW_ERROR_PEER, "A rank that was still needed has died or left."),
    (:AbortedError, GW_ERROR_ABORTED, "A rank aborted the group."),
    (:DivergedError, GW_ERROR_DIVERGED, "Too many steps in a row had non-finite gradients."),
    (:CorruptError, GW_ERROR_CORRUPT, "A checkpoint or a message is damaged, or too new."),
)
    @eval begin
        @doc $doc struct $name <: Error
            msg::String
        end
        ERRORS[$status] = $name
    end
end

# Says which parameter or entry an error of `body` is about.
function naming(body, kind, name)
    try
        return body()
    catch error
        error isa Error || rethrow()
        rethrow(typeof(error)("$kind \"$name\": $(error.msg)"))
    end
end
