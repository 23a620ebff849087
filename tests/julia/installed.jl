# Adds the package to a new environment from a git URL, as a user would, and checks what it says
# when the library cannot be used. Arguments: the URL, and a folder of stand-in libraries.

import Pkg
using Test

url, stand_ins = ARGS
Pkg.add(; url, subdir="wrappers/julia")

import Gradwire as gw

function complaint(library::String)
    try
        withenv(gw.Context, "GRADWIRE_LIBRARY" => library)
    catch error
        error isa gw.UnavailableError && return error.msg
        rethrow()
    end
end

@testset "a library that cannot be used says what to do" begin
    @test startswith(pathof(gw), first(DEPOT_PATH))
    @test Base.active_project() == abspath("Project.toml")
    # In this order, since the last one loads.
    for (name, cause) in ("missing" => "cannot load the Gradwire library",
                          "foreign" => "gw_version",
                          "older" => "is Gradwire 0.0, but this package needs",
                          "newer" => "is Gradwire 99.0, but this package needs",
                          "partial" => "is too old: it has no gw_context_options_init")
        message = complaint("$stand_ins/$name.so")
        @test contains(message, cause) && contains(message, "$name.so")
        @test contains(message, "`make install`") && contains(message, "GRADWIRE_LIBRARY")
    end
end
