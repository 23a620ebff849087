# The code of docs/julia.md, on two ranks whose gradients differ. It writes to the current folder.

using Test

@testset "the manual's code runs, and learns from every rank" begin
    page = read(joinpath(@__DIR__, "../../docs/julia.md"), String)
    blocks = [only(each.captures) for each in eachmatch(r"```julia\n(.*?)```"s, page)]
    @test length(blocks) >= 4
    manual = Module()
    foreach(block -> include_string(manual, block, "docs/julia.md"), blocks)
    # Each rank has a gradient for one column, and Adam moves it by the learning rate, ten times.
    table = Core.eval(manual, :(model.table))
    @test all(isapprox.(table[:, 1:2], 0.9; atol=2e-3))
    @test all(==(1), table[:, 3:end])
end
