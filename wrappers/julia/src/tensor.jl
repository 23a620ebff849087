"""
    Tensor(array)
    Tensor(T, size; shared=nothing)

A dense tensor of the library's. Calls take plain arrays too, so one is seldom needed.

The first form wraps a strided array with no copy, and keeps it alive while the library uses it.
The second allocates zeros, which [`array`](@ref) gives access to. If `shared` is a context, its
ranks on one host reduce such tensors in place.
"""
struct Tensor <: Handle
    reference::Reference

    Tensor(reference::Reference) = new(reference)
end

function Tensor(array::AbstractArray{T}) where {T}
    dtype = dtype_of(T)
    is_strided(array) || throw(UnsupportedError(
        "a $(typeof(array)) does not lie in memory at fixed strides: `collect` it"))
    converted = Base.cconvert(Ptr{T}, array)
    owner, data = (converted, memory_of(array)), Address(Base.unsafe_convert(Ptr{T}, converted))
    return Tensor(wrap(owner, data, dtype, to_library(size(array)), to_library(strides(array))))
end

function Tensor(T::Type, size::Dims; shared::Union{Handle,Nothing}=nothing)
    shared === nothing && return Tensor(create(gw_tensor_create, form(T, size)...))
    return Tensor(create(gw_tensor_create_shared, shared, form(T, size)...))
end

"""
    SparseTensor(indices, values, table_rows)
    SparseTensor(T, size)

Some rows of a table, such as the gradient of an embedding. A row is a slice of the last dimension:
`values[:, i]` belongs to `table[:, indices[i]]`. See [`set_rows!`](@ref) and [`rows`](@ref).

The second form takes the size of the whole table, and has no rows yet.
"""
struct SparseTensor <: Handle
    reference::Reference

    SparseTensor(reference::Reference) = new(reference)
end

const AnyTensor = Union{Tensor,SparseTensor}
const ArrayLike = Union{AbstractArray,AnyTensor}

function describe(tensor::Union{AnyTensor,Reference})
    info = gw_tensor_info()
    gw_tensor_describe(tensor, info)
    return info
end

Layout(tensor::AnyTensor) = borrowing(_ -> Layout(describe(tensor)), tensor)

Base.size(tensor::AnyTensor) = Tuple(Layout(tensor).size)
Base.eltype(tensor::AnyTensor) = ELEMENT_TYPES[describe(tensor).dtype]
details(tensor::AnyTensor) = "$(eltype(tensor)), $(size(tensor))"

# Calls `body` with a tensor for `array`. The library holds it for as long as it needs to.
with_tensor(body, array::AbstractArray) = scoped(body, Tensor(array))
with_tensor(body, tensor::Union{AnyTensor,Nothing}) = body(tensor)

# The same for several, as `body(tensors...)`.
function with_tensors(@nospecialize(body), arrays::Vector{Any}, tensors::Vector{Any}=Any[])
    length(tensors) == length(arrays) && return body(tensors...)
    return with_tensor(next -> with_tensors(body, arrays, push!(tensors, next)),
                       arrays[length(tensors)+1])
end

# At exit Julia runs all finalizers, also those of arrays that another thread is still using.
const EXITING = Ref(false)

"""
    array(tensor)

An array over a dense tensor's memory, which it keeps alive.
"""
array(tensor::Tensor) = adopt_array(retain(tensor))

function adopt_array(reference::Reference)
    info = describe(reference)
    info.device == GW_DEVICE_CPU || throw(UnsupportedError("an Array cannot view device memory"))
    layout = GC.@preserve reference Layout(info)
    return lay_out(adopt_memory(ELEMENT_TYPES[info.dtype], reference, info, layout), layout)
end

function adopt_memory(::Type{T}, reference, info, layout) where {T}
    info.elements == 0 && return scoped(_ -> T[], reference)
    offsets = reach(layout)
    flat = unsafe_wrap(Array, Ptr{T}(info.data) + first(offsets) * sizeof(T), length(offsets))
    # The memory, since reshaping an array makes another over it. It borrows for life.
    borrow(reference)
    finalizer(_ -> EXITING[] || give_back(reference), flat.ref.mem)
    release!(reference)
    return flat
end

# A tensor that the library gave, as the type that users work with.
adopt(::Nothing) = nothing
function adopt(reference::Reference)
    is_sparse = describe(reference).layout == GW_SPARSE
    return is_sparse ? SparseTensor(reference) : adopt_array(reference)
end
