# The rows of sparse tensors. Only this file and tables.jl know that the library counts them from 0.

SparseTensor(T::Type, size::Dims) = SparseTensor(create(gw_tensor_create_sparse, form(T, size)...))

function SparseTensor(indices::AbstractVector{<:Integer}, values::AbstractArray,
                      table_rows::Integer)
    tensor = SparseTensor(eltype(values), (size(values)[1:end-1]..., Int(table_rows)))
    return set_rows!(tensor, indices, values)
end

function from_zero(indices::AbstractVector{<:Integer}, table_rows::Int)
    shifted = Vector{Int64}(undef, length(indices))
    for (position, index) in enumerate(indices)
        1 <= index <= table_rows || refuse_row(position, index, table_rows)
        shifted[position] = index - 1
    end
    return shifted
end

@noinline refuse_row(position, index, table_rows) =
    throw(ArgumentError("indices[$position] is $index, but the table's rows are 1:$table_rows"))

"""
    set_rows!(tensor, indices, values) -> tensor

Gives a sparse tensor new rows, which may repeat and come in any order. The last dimension of
`values` has one for each index. Values that lie in a column-major block are not copied, and nothing
is ever written to either array.
"""
function set_rows!(tensor::SparseTensor, indices::AbstractVector{<:Integer}, values::AbstractArray)
    table = size(tensor)
    expected = (table[1:end-1]..., length(indices))
    size(values) == expected || throw(ArgumentError("values have size $(size(values)), but " *
        "$(length(indices)) rows of a table of size $table have size $expected"))
    with_tensor(from_zero(indices, table[end])) do shifted
        with_tensor(wrapped -> gw_tensor_set_rows(tensor, shifted, wrapped), contiguous(values))
    end
    return tensor
end

"""
    rows(tensor) -> (; indices, values)

A sparse tensor's rows, which stay as they are when it gets new ones. After a reduction, each row
that some rank touched is there once, in ascending order. `values` is not a copy.
"""
function rows(tensor::SparseTensor)
    indices, values = Ref(C_NULL), Ref(C_NULL)
    gw_tensor_get_rows(tensor, indices, values)
    shifted, block = Reference(indices[]), Reference(values[])
    return (; indices=adopt_array(shifted)::Vector{Int64} .+ 1, values=adopt_array(block))
end
