# How the generated functions call the library.

# Checks what ccall would refuse without naming it.
argument(::Type, value, name) = value
argument(T::Type{<:Ptr}, ::Nothing, name) = T(0)
argument(::Type{Ref{T}}, ::Nothing, name) where {T} = Ptr{T}(0)
argument(::Type{Cstring}, ::Nothing, name) = C_NULL

function argument(::Type{T}, value, name) where {T<:Integer}
    value isa Integer && typemin(T) <= value <= typemax(T) ? T(value) : refuse(name, value, T)
end

argument(::Type{Float64}, value, name) = value isa Real ? Float64(value) : refuse(name, value, Real)

function argument(::Type{Cstring}, value::Union{AbstractString,Symbol}, name)
    text = String(value)
    '\0' in text && throw(ArgumentError("$name has a zero byte"))
    return text
end

@noinline refuse(name, @nospecialize(value), T) =
    throw(ArgumentError("$name is $(repr(value)), but must fit the type $T"))

# The message belongs to the thread, so it is read before anything can move the task to another.
# A finalizer could make a call that replaces it.
@noinline function last_error(status::Int32)
    GC.enable_finalizers(false)
    message = try
        unsafe_string(gw_last_error())
    finally
        GC.enable_finalizers(true)
    end
    return get(ERRORS, status, OperatingSystemError)(message)
end

checked(status::Int32) = status > GW_PENDING ? throw(last_error(status)) : status

# `@call name(argument::Type, ...)::Result`. Every call is GC-safe, since even one that never waits
# for a rank may wait for a lock. Ctrl-C is put off, or it could unwind through C from a deleter.
macro call(signature)
    call, result = signature.args
    name = call.args[1]
    converted, passed, handles = Expr[], Expr[], Pair{Symbol,Expr}[]
    for typed in call.args[2:end]
        given, type, value = esc(typed.args[1]), esc(typed.args[2]), gensym()
        if typed.args[2] === :Address
            push!(handles, value => given)
        else
            push!(converted, :($value = argument($type, $given, $(String(typed.args[1])))))
        end
        push!(passed, :($value::$type))
    end
    body = :(@ccall gc_safe = true $(Expr(:$, :address))($(passed...))::$(esc(result)))
    result === :gw_status && (body = :(checked($body)))
    for (value, given) in handles
        body = :($value = borrow($given); try $body finally give_back($given) end)
    end
    cache = Ref(C_NULL)
    return quote
        address = $cache[] == C_NULL ? ($cache[] = look_up($(QuoteNode(name)))) : $cache[]
        $(converted...)
        disable_sigint(() -> $body)
    end
end
