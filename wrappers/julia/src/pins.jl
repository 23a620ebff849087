# What the collector must know of the library.

# Keeps Julia's memory alive until the library calls the deleter of the tensor that wraps it.
mutable struct Pin
    const owner::Any
end

const PINS = Base.IdSet{Pin}()
# The deleter may run in a finalizer, where a task cannot sleep.
const PINS_LOCK = Threads.SpinLock()

function unpin(address::Address)
    pinned = unsafe_pointer_to_objref(address)::Pin
    @lock PINS_LOCK delete!(PINS, pinned)
    return nothing
end

function wrap(@nospecialize(owner), data::Address, dtype::Int32, shape::Vector{Int64},
              steps::Vector{Int64})
    options, pinned = defaults(gw_wrap_options_init, gw_wrap_options()), Pin(owner)
    options.deleter = @cfunction(unpin, Cvoid, (Address,))
    options.deleter_user = pointer_from_objref(pinned)
    return disable_sigint() do
        @lock PINS_LOCK push!(PINS, pinned)
        try
            create(gw_tensor_wrap, data, dtype, length(shape), shape, steps, options)
        catch
            unpin(options.deleter_user)
            rethrow()
        end
    end
end

# The collector does not see the library's memory, so a loop that allocates little else would never
# free what it has received. This collects after every so many bytes.
const COLLECT_EVERY_BYTES = 256 << 20
const UNSEEN_BYTES = Threads.Atomic{Int}(0)

function count_unseen(bytes::Int)
    Threads.atomic_add!(UNSEEN_BYTES, bytes) + bytes < COLLECT_EVERY_BYTES && return
    UNSEEN_BYTES[] = 0
    GC.gc(false)
end
