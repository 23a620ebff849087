# The package's own tests, then those that compare it with the rest of the checkout.

include("../../wrappers/julia/test/runtests.jl")

const ROOT = normpath(@__DIR__, "../..")
const HEADER = read("$ROOT/api/gradwire.h", String)

found_in(text, pattern) = String[only(each.captures) for each in eachmatch(pattern, text)]

function compiler_says(expressions)
    lines = join("printf(\"%lld\\n\", (long long)($each));" for each in expressions)
    source = """
        #include "gradwire.h"
        #include <stddef.h>
        #include <stdio.h>
        int main(void) { $lines }
        """
    probe = joinpath(mktempdir(), "probe")
    run(pipeline(`cc -I $ROOT/api -x c - -o $probe`; stdin=IOBuffer(source)))
    return Dict(zip(expressions, parse.(Int, readlines(`$probe`))))
end

@testset "constants and struct layouts are the compiler's" begin
    facts = Dict{String,Int}()
    for name in found_in(HEADER, r"\b(GW_\w+) =")
        facts[name] = getglobal(gw.Native, Symbol(name))
    end
    for name in found_in(HEADER, r"typedef struct (\w+) \{")
        type = getglobal(gw.Native, Symbol(name))
        facts["sizeof($name)"] = type().size
        for (i, field) in enumerate(fieldnames(type))
            facts["offsetof($name, $field)"] = fieldoffset(type, i)
            facts["sizeof((($name *)0)->$field)"] = sizeof(fieldtype(type, i))
        end
    end
    @test length(facts) > 200
    @test facts == compiler_says(collect(keys(facts)))
end

@testset "every export is bound, every status has an exception, and all is documented" begin
    declared = found_in(read(`cc -E -P $ROOT/api/gradwire.h`, String), r"\b(gw_\w+)\(")
    bound = [String(name) for name in names(gw.Native) if getglobal(gw.Native, name) isa Function]
    @test Set(declared) == Set(bound)
    @test length(gw.ERRORS) == length(found_in(HEADER, r"\b(GW_ERROR_\w+) ="))
    @test isempty(Docs.undocumented_names(gw)) && isempty(Docs.undocumented_names(gw.Native))
    @test isempty(detect_ambiguities(gw))
    @test string(pkgversion(gw)) == gw.library_info().version
    settings = withenv(() -> gw.library_info().settings, "GRADWIRE_HEARTBEAT" => "7.50")
    @test (name="GRADWIRE_HEARTBEAT", value="7.5", is_set=true) in settings
end

# Each public name, and each keyword as name(keyword). Options that pass through are the header's.
function public_names()
    lines = Set{String}()
    for name in setdiff(names(gw), [:Gradwire])
        push!(lines, String(name))
        for method in methods(getglobal(gw, name)), keyword in Base.kwarg_decl(method)
            endswith(String(keyword), "...") || push!(lines, "$name($keyword)")
        end
    end
    return lines
end

@testset "the public names are those of api/names/julia.txt" begin
    @test isempty(symdiff(public_names(), readlines("$ROOT/api/names/julia.txt")))
end
