"""
    Handle

What holds one reference to an object of the library. It is released when it is collected, by
[`release!`](@ref), or at the end of a `do` block given to its constructor, in any order.
"""
abstract type Handle end

# A handle with its own references to the `groups` that it waits on, so that it can abort them.
abstract type Member <: Handle end

# Waits yield, so a task may release a handle that another is using. The last user drops it.
mutable struct Reference
    const address::Address
    @atomic users::Int  # OWNER until it is released, plus CALL for each call in progress

    Reference(address::Address) = finalizer(release!, new(address, OWNER))
end

const OWNER, CALL = 1, 2

borrow(address::Ptr) = Address(address)
borrow(::Nothing) = C_NULL
borrow(handle::Handle) = borrow(handle.reference, nameof(typeof(handle)))

function borrow(reference::Reference, kind::Symbol=:handle)
    users = @atomic reference.users
    while users & OWNER != 0
        users, swapped = @atomicreplace reference.users users => users + CALL
        swapped && return reference.address
    end
    throw(StateError("this $kind has been released"))
end

give_back(::Union{Ptr,Nothing}) = nothing
give_back(handle::Handle) = give_back(handle.reference)

function give_back(reference::Reference)
    (@atomic reference.users -= CALL) == 0 && gw_release(reference.address)
    return nothing
end

function borrowing(body, handle)
    address = borrow(handle)
    try
        return body(address)
    finally
        give_back(handle)
    end
end

"""
    release!(handle)

Drops the reference now, and may be repeated. It never waits for another rank, except that an
[`Accumulator`](@ref) waits for its last [`flush!`](@ref) to arrive.
"""
release!(handle::Handle) = release!(handle.reference)
release!(::Nothing) = nothing

function release!(member::Member)
    release!(member.reference)
    foreach(release!, member.groups)
end

function release!(reference::Reference)
    before, _ = @atomic reference.users & ~OWNER
    before == OWNER && gw_release(reference.address)
    return nothing
end

is_released(handle::Handle) = (@atomic handle.reference.users) & OWNER == 0

# Owns the handle that `call` writes to its last argument.
create(call, arguments...) = Reference(output(call, Address, arguments...))

function create_optional(call, arguments...)
    address = output(call, Address, arguments...)
    return address == C_NULL ? nothing : Reference(address)
end

# Another reference, which outlasts the release of this one.
function retain(handle::Handle)
    gw_retain(handle)
    return Reference(handle.reference.address)
end

function scoped(body, handle)
    try
        return body(handle)
    finally
        release!(handle)
    end
end

# A copy would release the object a second time.
Base.deepcopy_internal(::Reference, ::IdDict) =
    throw(UnsupportedError("a Gradwire handle cannot be copied"))

details(::Handle) = ""

function Base.show(io::IO, handle::Handle)
    text = is_released(handle) ? "released" : details(handle)
    print(io, "Gradwire.", nameof(typeof(handle)), "(", text, ")")
end
