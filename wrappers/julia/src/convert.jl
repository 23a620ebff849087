# Between Julia's values and the library's enums and structs.

const Name = Union{Symbol,AbstractString}

function code_of(enum::Symbol, name::Name)
    choices = Native.CHOICES[enum]
    for (known, code) in choices
        known === Symbol(name) && return code
    end
    kind, names = chopprefix(String(enum), "gw_"), join(first.(choices), ", ")
    throw(ArgumentError("there is no $kind \"$name\", only $names"))
end

function name_of(enum::Symbol, code::Integer)
    for (name, known) in Native.CHOICES[enum]
        known == code && return name
    end
    throw(UnsupportedError("this package is older than the library's $enum $code"))
end

# Those after its size.
fields_of(@nospecialize(value)) = Symbol[fieldname(typeof(value), i) for i in 2:nfields(value)]

# Sets fields of an options struct, of which `nothing` keeps the default. `hidden` is refused.
Base.@nospecializeinfer function assign!(@nospecialize(options), @nospecialize(given::NamedTuple),
                                         hidden::Symbol=:size)
    known = filter!(!=(hidden), fields_of(options))
    for i in 1:nfields(given)
        name, value = fieldname(typeof(given), i)::Symbol, getfield(given, i)
        name in known || throw(ArgumentError("there is no option $name, only $(join(known, ", "))"))
        value === nothing && continue
        setfield!(options, name, argument(fieldtype(typeof(options), name), value, String(name)))
    end
    return options
end

function defaults(initialize, options, arguments...)
    initialize(options, sizeof(options), arguments...)
    return options
end

plain(value) = value
plain(value::Int32) = Int(value)
plain(text::Cstring) = text == C_NULL ? nothing : unsafe_string(text)

# A struct as a NamedTuple, without its size.
Base.@nospecializeinfer function record(@nospecialize(value))
    names = fields_of(value)
    values = Any[plain(getfield(value, name)) for name in names]
    return NamedTuple{(names...,)}((values...,))
end

function described(describe, info, arguments...)
    describe(arguments..., info)
    return record(info)
end

# What `call` writes to its last argument.
function output(call, ::Type{T}, arguments...) where {T}
    result = Ref{T}()
    call(arguments..., result)
    return result[]
end

count_of(call, arguments...) = Int(output(call, Int32, arguments...))
