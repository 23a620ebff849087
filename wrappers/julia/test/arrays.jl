@testset "an array is the library's tensor with its dimensions reversed" begin
    matrix = Float32[1 2 3; 4 5 6]
    tensor, info = gw.Tensor(matrix), gw.Native.gw_tensor_info()
    gw.Native.gw_tensor_describe(tensor, info)
    @test unsafe_wrap(Array, info.shape, 2) == [3, 2]
    @test unsafe_wrap(Array, info.strides, 2) == [2, 1]
    @test info.data == pointer(matrix)
    @test repr(tensor) == "Gradwire.Tensor(Float32, (2, 3))"
end

@testset "every element type has its own code" begin
    types = (FLOAT64=Float64, FLOAT32=Float32, FLOAT16=Float16, BFLOAT16=Core.BFloat16, BOOL=Bool,
             INT8=Int8, INT16=Int16, INT32=Int32, INT64=Int64,
             UINT8=UInt8, UINT16=UInt16, UINT32=UInt32, UINT64=UInt64)
    @test length(types) == length(gw.Native.CHOICES[:gw_dtype])
    for (name, type) in pairs(types)
        tensor = gw.Tensor(type, (2,))
        @test gw.describe(tensor).dtype == getglobal(gw.Native, Symbol(:GW_, name))
        @test eltype(tensor) == type
    end
end

@testset "strided arrays are wrapped in place" begin
    cube = reshape(collect(1.0:24), 2, 3, 4)
    for given in Any[cube, PermutedDimsArray(cube, (3, 1, 2)), reshape(cube, 4, 6)',
                     view(cube, 2, 3:-1:1, 2:2:4), fill(1.0), zeros(3, 0, 2)]
        seen = gw.array(gw.Tensor(given))
        @test size(seen) == size(given)
        isempty(given) && continue
        seen[end] = -given[end]
        @test all(Bool[seen[i] == given[i] for i in 1:length(given)])
    end
end

@testset "what cannot be wrapped is refused" begin
    @test contains(refusal(() -> gw.Tensor(1:3)), "UnsupportedError: a UnitRange{Int64} does")
    @test_throws gw.UnsupportedError gw.Tensor(trues(3))
    @test_throws gw.UnsupportedError gw.Tensor(view(ones(3), [1, 3]))
    @test contains(refusal(() -> gw.Tensor([1im])), "not Complex{Int64}")
    @test contains(refusal(() -> gw.Tensor(Float32, (-1,))), "negative")
end

@testset "rows count from 1 and are columns" begin
    values = Float32[1 3; 2 4]
    tensor = gw.SparseTensor([5, 1], values, 5)
    @test size(tensor) == (2, 5)
    @test unsafe_wrap(Array, gw.describe(tensor).indices, 2) == [4, 0]
    @test gw.rows(tensor) == (indices=[5, 1], values=values)
    @test gw.rows(gw.set_rows!(tensor, 2:3, values')).values == Float32[1 2; 3 4]
    for row in (0, 6)
        @test refusal(() -> gw.set_rows!(tensor, [1, row], values)) ==
              "Gradwire.ArgumentError: indices[2] is $row, but the table's rows are 1:5"
    end
    @test contains(refusal(() -> gw.set_rows!(tensor, [1], values)), "have size (2, 1)")
    @test gw.rows(tensor).indices == [2, 3]
    @test size(gw.rows(gw.SparseTensor(Float32, (2, 5))).values) == (2, 0)
end
