"""The Julia binding: one module of constants, structs and checked calls."""

import os
from dataclasses import replace

from emitters import NOTICE, wrap
from model import Enum, Function, Header, Struct, Type

_START = f'''# {NOTICE}

"""
Every constant, struct and function of the C library, under its C name and with C's conventions.

A function throws if its status is an error, and lets the collector run meanwhile. It takes
`nothing` for null, and a `Gradwire.Handle` or an address for a handle.
"""
module Native

using ..Gradwire: Address, @call
'''

_SCALARS = {
    "uint8_t": "UInt8",
    "int32_t": "Int32",
    "int64_t": "Int64",
    "uint64_t": "UInt64",
    "double": "Float64",
}
_KEYWORDS = (
    "baremodule begin catch do else elseif end export false finally function global import let "
    "local macro module quote true try using"
).split()


def _type(kind: Type) -> str:
    if kind.is_string:
        return "Cstring"
    if kind.kind == "callback" or (kind.kind in ("void", "handle") and kind.pointers == 1):
        return "Address"
    if kind.kind == "struct":
        return f"Ref{{{kind.name}}}"
    if kind.pointers:
        return f"Ptr{{{_type(replace(kind, pointers=kind.pointers - 1))}}}"
    return _SCALARS.get(kind.name, kind.name)


def _name(name: str) -> str:
    return f"{name}_" if name in _KEYWORDS else name


def _escape(doc: str) -> str:
    return doc.replace("\\", "\\\\").replace("$", "\\$").replace('"""', r"\"\"\"")


def _docstring(*lines: str) -> list[str]:
    return ["", '"""', *lines, '"""']


def _enum(enum: Enum) -> list[str]:
    scalar = _SCALARS[enum.scalar]
    lines = []
    if enum.name:
        lines += [*_docstring(*wrap(_escape(enum.doc))), f"const {enum.name} = {scalar}"]
    for each in enum.constants:
        lines += _docstring(*wrap(_escape(f"{enum.doc}\n{each.doc}")))
        lines.append(f"const {each.name} = {enum.name or scalar}({each.value})")
    return lines


def _choices(header: Header) -> list[str]:
    doc = "Each enum's values by name, in lower case and without the words that all start with."
    lines = [*_docstring(doc), "const CHOICES = Dict{Symbol,Vector{Pair{Symbol,Int32}}}("]
    for enum in header.enums:
        if enum.name and len(enum.constants) > 1:
            shared = os.path.commonprefix([each.name for each in enum.constants]).rindex("_") + 1
            lines.append(f"    :{enum.name} => [")
            for each in enum.constants:
                lines.append(f'        Symbol("{each.name[shared:].lower()}") => {each.name},')
            lines.append("    ],")
    return [*lines, ")"]


def _struct(struct: Struct) -> list[str]:
    doc = [f"    {struct.name}()", "", *wrap(_escape(f"{struct.doc} It starts as zeros.")), ""]
    for each in struct.fields:
        first, *rest = wrap(_escape(f"`{_name(each.name)}`: {each.doc}"), "  ")
        doc += [f"- {first.strip()}", *rest]
    fields = [f"    {_name(each.name)}::{_type(each.type)}" for each in struct.fields]
    zeros = [
        "0" if each.type.scalar and not each.type.pointers else "C_NULL" for each in struct.fields
    ]
    values = ", ".join([f"sizeof({struct.name})", *zeros[1:]])
    constructor = f"    {struct.name}() = new({values})"
    return [*_docstring(*doc), f"mutable struct {struct.name}", *fields, "", constructor, "end"]


def _function(function: Function) -> list[str]:
    names = [_name(each.name) for each in function.parameters]
    typed = [f"{_name(each.name)}::{_type(each.type)}" for each in function.parameters]
    signature = f"{function.name}({', '.join(names)})"
    return [
        *_docstring(f"    {signature}", "", *wrap(_escape(function.doc))),
        f"{signature} =",
        f"    @call {function.name}({', '.join(typed)})::{_type(function.result)}",
    ]


def emit(header: Header) -> dict[str, str]:
    names = [*header.constants, *(each.name for each in header.structs)]
    names += [each.name for each in header.functions]
    lines = ["export", *wrap(", ".join(names), "    ")]
    lines += [line for each in header.enums for line in _enum(each)]
    lines += _choices(header)
    lines += [line for each in header.structs for line in _struct(each)]
    lines += [line for each in header.functions for line in _function(each)]
    return {"wrappers/julia/src/native.jl": "\n".join([_START, *lines, "", "end", ""])}
