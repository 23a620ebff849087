# Reads lines of the form "__label__name some text" from a UTF-8 file, as hashed features.
# They are those of examples/c/corpus.h, which says how they are made, counted from 1.

const BUCKETS = 1 << 20
const LABEL = "__label__"
const FNV_BASIS, FNV_PRIME = 0xcbf29ce484222325, 0x00000100000001b3

struct Example
    features::Vector{Int32}
    label::Int
end

# Text pasted from the web often has no-break spaces.
is_space(c::Char) = c in (' ', '\t', '\ua0', '\u202f', '\u3000') || '\u2000' <= c <= '\u200b'

function is_separator(c::Char)
    isascii(c) && return !('a' <= c <= 'z' || 'A' <= c <= 'Z' || '0' <= c <= '9')
    return '\ua0' <= c <= '\ubf' || '\u2000' <= c <= '\u207f' || '\u3000' <= c <= '\u3002'
end

function fnv(hash::UInt64, text::AbstractString)
    for byte in codeunits(text)
        hash = (hash ⊻ (UInt8('A') <= byte <= UInt8('Z') ? byte | 0x20 : byte)) * FNV_PRIME
    end
    return hash
end

bucket(hash::UInt64) = Int32((hash ⊻ hash >> 32) % BUCKETS + 1)

function hash_text(text::AbstractString)
    features, previous = Int32[], FNV_BASIS
    for word in eachsplit(text, is_separator; keepempty=false)
        hash = fnv(FNV_BASIS, word)
        push!(features, bucket(hash))
        length(features) > 1 && push!(features, bucket(fnv(fnv(previous, " "), word)))
        previous = hash
    end
    return features
end

"Returns the examples and the number of classes."
function read_corpus(path::String)
    examples, labels = Example[], Dict{String,Int}()
    contents = replace(read(path, String), "\r\n" => '\n', '\r' => '\n')
    for (number, raw) in enumerate(eachsplit(contents, '\n'))
        refuse(cause) = error("$path: line $number: $cause")
        isvalid(raw) && !('\0' in raw) || refuse("not UTF-8 text: save the file as UTF-8")
        line = lstrip(is_space, chopprefix(raw, "\ufeff"))
        isempty(line) && continue
        gap = something(findfirst(is_space, line), ncodeunits(line) + 1)
        label, text = line[1:prevind(line, gap)], line[gap:end]
        startswith(label, LABEL) && label != LABEL ||
            refuse("no label: a line must start with $(LABEL)name")
        occursin(LABEL, text) && refuse("a second label: an example has one, on a line of its own")
        push!(examples, Example(hash_text(text), get!(labels, String(label), length(labels) + 1)))
    end
    return examples, length(labels)
end
