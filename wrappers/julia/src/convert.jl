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

# Sets fields of an options struct, of which `nothing` keeps the default. `hidden` ones are refused.
function assign!(@nospecialize(options), @nospecialize(values); hidden::Vector{Symbol}=Symbol[])
    known = setdiff!(collect(Symbol, fieldnames(typeof(options))), [:size], hidden)
    for (name, value) in pairs(values)
        name in known || throw(ArgumentError("there is no option $name, only $(join(known, ", "))"))
        value === nothing && continue
        setproperty!(options, name, argument(fieldtype(typeof(options), name), value, name))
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
function record(@nospecialize(value))
    names = fieldnames(typeof(value))[2:end]
    return NamedTuple{names}(Tuple(Any[plain(getfield(value, name)) for name in names]))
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
