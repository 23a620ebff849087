# Element types and the order of dimensions. Only this file knows that the library's are reversed.

const DTYPES = IdDict{Type,Int32}(
    Float64 => GW_FLOAT64, Float32 => GW_FLOAT32, Float16 => GW_FLOAT16,
    Core.BFloat16 => GW_BFLOAT16, Bool => GW_BOOL,
    Int8 => GW_INT8, Int16 => GW_INT16, Int32 => GW_INT32, Int64 => GW_INT64,
    UInt8 => GW_UINT8, UInt16 => GW_UINT16, UInt32 => GW_UINT32, UInt64 => GW_UINT64,
)
const ELEMENT_TYPES = Dict{Int32,Type}(code => type for (type, code) in DTYPES)

function dtype_of(@nospecialize(T::Type))
    haskey(DTYPES, T) && return DTYPES[T]
    throw(UnsupportedError("elements must be Bool, or integers or floats of up to 64 bits, not $T"))
end

to_library(dimensions) = reverse!(collect(Int64, dimensions))
from_library(dimensions::Ptr{Int64}, count) = Int[unsafe_load(dimensions, i) for i in count:-1:1]

# A tensor's type and shape, as the library's constructors take them.
form(T::Type, dimensions) = (dtype_of(T), length(dimensions), to_library(dimensions))

# Whether an array's elements lie in memory at fixed strides.
is_strided(::AbstractArray) = false
is_strided(::DenseArray) = true
is_strided(array::Union{PermutedDimsArray,Transpose,Adjoint}) = is_strided(parent(array))
is_strided(array::Union{SubArray,Base.ReshapedArray,Base.ReinterpretArray}) =
    array isa StridedArray && is_strided(parent(array))

# What keeps a strided array's elements alive. A view does not: if its parent is resized, that gets
# new memory, and the old is collected.
memory_of(array::DenseArray{T}) where {T} = Base.cconvert(Ptr{T}, array)
memory_of(array::AbstractArray) = memory_of(parent(array))

# For what the library only reads, a copy of a BitArray or a range is as good as the original.
in_memory(array::AbstractArray) = is_strided(array) ? array : collect(array)
in_memory(other) = other

struct Layout
    size::Vector{Int}
    strides::Vector{Int}
end

Layout(array::AbstractArray) = Layout(collect(Int, size(array)), collect(Int, strides(array)))
Layout(info::gw_tensor_info) =
    Layout(from_library(info.shape, info.dimensions), from_library(info.strides, info.dimensions))

# The stride of a dimension of size 1 means nothing.
function has_strides(layout::Layout, steps::Vector{Int})
    all(i -> layout.size[i] <= 1 || layout.strides[i] == steps[i], eachindex(steps))
end

column_major(size::Vector{Int}) = Layout(size, Int[prod(size[1:i-1]) for i in eachindex(size)])
is_column_major(layout::Layout) = has_strides(layout, column_major(layout.size).strides)

# The same array if it is one column-major block, and else a copy that is.
contiguous(array::AbstractArray) =
    is_strided(array) && is_column_major(Layout(array)) ? array : collect(array)
contiguous(other) = other

# The offsets from the first element to the lowest and the highest.
function reach(layout::Layout)
    spans = (layout.size .- 1) .* layout.strides
    return sum(span -> min(span, 0), spans; init=0):sum(span -> max(span, 0), spans; init=0)
end

# An array with this layout over `flat`, which spans its reach.
function lay_out(flat::Vector, layout::Layout)
    (isempty(flat) || is_column_major(layout)) && return reshape(flat, Tuple(layout.size))
    return invokelatest(lay_out_strided, flat, layout)  # rare, so compiled only if it is needed
end

function lay_out_strided(flat::Vector, layout::Layout)
    order = sortperm(layout.strides)
    stored = Layout(layout.size[order], layout.strides[order])
    is_column_major(stored) && return PermutedDimsArray(lay_out(flat, stored), invperm(order))
    origin = 1 - first(reach(layout))
    places = CartesianIndices(Tuple(layout.size))
    return view(flat, map(place -> origin + sum((Tuple(place) .- 1) .* layout.strides), places))
end
