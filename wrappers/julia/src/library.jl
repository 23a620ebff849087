# Finds and loads the C library on first use, so that the package precompiles without it.

const Address = Ptr{Cvoid}

const SONAME = "libgradwire.so.0"
const REMEDY = "Build Gradwire and run `make install` and `ldconfig`, " *
               "or set GRADWIRE_LIBRARY to the path of libgradwire.so."
const LIBRARY = Ref(C_NULL)

function open_library()
    chosen = get(ENV, "GRADWIRE_LIBRARY", "")
    path = isempty(chosen) ? SONAME : chosen
    local library, version
    try
        library = Libdl.dlopen(path)
        version = ccall(Libdl.dlsym(library, :gw_version), Int32, ())
    catch cause
        cause isa ErrorException || rethrow()
        reason = replace(cause.msg, '\n' => ": ")
        rethrow(UnavailableError("cannot load the Gradwire library: $reason. $REMEDY"))
    end
    major, minor = version ÷ 10000, version ÷ 100 % 100
    major == GW_VERSION_MAJOR && minor >= GW_VERSION_MINOR && return library
    throw(UnavailableError("$(Libdl.dlpath(library)) is Gradwire $major.$minor, but this package " *
        "needs $GW_VERSION_MAJOR.$GW_VERSION_MINOR or a later $GW_VERSION_MAJOR.x. $REMEDY"))
end

# No lock: threads that race get the same address.
library() = LIBRARY[] == C_NULL ? (LIBRARY[] = open_library()) : LIBRARY[]

@noinline function look_up(name::Symbol)::Address
    address = Libdl.dlsym(library(), name; throw_error=false)
    address === nothing || return address
    throw(UnavailableError("$(Libdl.dlpath(library())) is too old: it has no $name. $REMEDY"))
end

"""
    library_info() -> (; path, version, isa, threads, backends, settings)

What `gradwire info` prints. Each back end is `(; name, detail, available)`, and is loaded to find
out. Each setting is `(; name, value, is_set)`, and a wrong one throws.
"""
function library_info()
    info = described(gw_library_describe, gw_library_info())
    backends = map(0:info.backends-1) do index
        backend = described(gw_backend_describe, gw_backend_info(), index)
        (; backend..., available=backend.available != 0)
    end
    settings = map(0:info.settings-1) do index
        setting = described(gw_setting_describe, gw_setting_info(), index)
        (; setting..., is_set=setting.is_set != 0)
    end
    return (; path=Libdl.dlpath(library()), info..., backends, settings)
end
