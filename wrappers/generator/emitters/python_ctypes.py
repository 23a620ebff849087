"""The ctypes binding: constants and types in abi.py, checked calls in native.py."""

import keyword
from dataclasses import replace

from emitters import NOTICE, wrap
from model import Function, Header, Parameter, Struct, Type

_ABI = f'''# {NOTICE}
"""The constants, structs and signatures of the C library."""

from __future__ import annotations

import ctypes
from typing import Any, Final, Literal
'''

_NATIVE = f'''# {NOTICE}
"""The functions of the C library. Each releases the GIL, and raises if its status is an error."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from . import abi
from ._library import last_error as _last_error
from ._library import library as _library
from ._library import out_of_range as _out_of_range

if TYPE_CHECKING:
    _T = TypeVar("_T", bound=ctypes._CData)
    Address: TypeAlias = int | ctypes.c_void_p | None
    Pointer: TypeAlias = _T | ctypes.Array[_T] | ctypes._Pointer[_T]
'''


def _ctype(kind: Type, structs: str = "") -> str:
    if kind.is_string:
        return "ctypes.c_char_p"
    if kind.kind in ("void", "handle") and kind.pointers < 2:
        return "ctypes.c_void_p" if kind.pointers else "None"
    if kind.pointers:
        return f"ctypes.POINTER({_ctype(_target(kind), structs)})"
    return f"ctypes.c_{kind.scalar.removesuffix('_t')}" if kind.scalar else structs + kind.name


def _target(kind: Type) -> Type:
    return replace(kind, pointers=kind.pointers - 1, const_pointers=False)


def _value(kind: Type) -> str:
    """The Python type that reading this C type gives."""
    if kind.scalar and not kind.pointers:
        return "float" if kind.scalar == "double" else "int"
    known = {"ctypes.c_char_p": "bytes", "ctypes.c_void_p": "int | None", "None": "None"}
    return known.get(_ctype(kind), "Any")


def _name(name: str) -> str:
    return f"{name}_" if keyword.iskeyword(name) else name


def _annotation(parameter: Parameter) -> str:
    kind = parameter.type
    if _ctype(kind) == "ctypes.c_void_p":
        return "Address"
    plain = not kind.pointers or kind.is_string
    text = _value(kind) if plain else f"Pointer[{_ctype(_target(kind), 'abi.')}]"
    return f"{text} | None" if parameter.nullable else text


def _docstring(doc: str) -> list[str]:
    lines = wrap(doc.replace("\\", "\\\\").replace('"""', r"\"\"\""), "    ", 94)
    if len(lines) == 1 and not doc.endswith('"'):
        return [f'    """{lines[0].strip()}"""']
    return [f'    """{lines[0].strip()}', *lines[1:], '    """']


def _types(function: Function) -> str:
    """A callback is passed as an address, since its own ctypes type would refuse None."""
    kinds = [function.result, *(each.type for each in function.parameters)]
    return ", ".join("ctypes.c_void_p" if k.kind == "callback" else _ctype(k) for k in kinds)


def _struct(struct: Struct) -> list[str]:
    lines = ["", "", f"class {struct.name}(ctypes.Structure):", *_docstring(struct.doc), ""]
    for each in struct.fields:
        lines += [*wrap(each.doc, "    #: "), f"    {_name(each.name)}: {_value(each.type)}"]
    layout = [f'        ("{_name(each.name)}", {_ctype(each.type)}),' for each in struct.fields]
    return [*lines, "", "    _fields_ = (", *layout, "    )"]


def _abi(header: Header) -> list[str]:
    lines = []
    for enum in header.enums:
        lines += ["", *wrap(enum.doc, "# ")]
        for each in enum.constants:
            lines.append(f"{each.name}: Final = {each.value}{each.doc and '  # '}{each.doc}")
        if enum.name == "gw_rule":  # so that a new rule needs no change in the package
            names = (each.name.removeprefix("GW_").lower() for each in enum.constants)
            lines += ["Rule = Literal[", *(f'    "{name}",' for name in names), "]"]
    for callback in header.callbacks:
        lines += ["", *wrap(callback.doc, "# ")]
        lines.append(f"{callback.name} = ctypes.CFUNCTYPE({_types(callback)})")
    for struct in header.structs:
        lines += _struct(struct)
    lines += ["", "", "# The type of each function's result, then those of its arguments."]
    lines.append("SIGNATURES: Final[dict[str, list[Any]]] = {")
    return [*lines, *(f'    "{each.name}": [{_types(each)}],' for each in header.functions), "}"]


def _range_check(parameter: Parameter) -> list[str]:
    """ctypes would wrap an integer that does not fit."""
    kind, name = parameter.type, _name(parameter.name)
    if kind.pointers or kind.scalar in (None, "double"):
        return []
    bits, signed = 8 * kind.size, str(kind.scalar).startswith("int")
    low, high = (f"-(2**{bits - 1})", f"2**{bits - 1}") if signed else ("0", f"2**{bits}")
    return [
        f"    if not {low} <= {name} < {high}:",
        f'        raise _out_of_range("{name}", {name})',
    ]


def _function(function: Function) -> list[str]:
    parameters = ", ".join(f"{_name(p.name)}: {_annotation(p)}" for p in function.parameters)
    call = f"_library.{function.name}({', '.join(_name(p.name) for p in function.parameters)})"
    result = _value(function.result)
    lines = ["", "", f"def {function.name}({parameters}) -> {result}:", *_docstring(function.doc)]
    for each in function.parameters:
        lines += _range_check(each)
    lines.append(f"    result: {result} = {call}")
    if function.fallible:
        lines += ["    if result > abi.GW_PENDING:", "        raise _last_error(result)"]
    return [*lines, "    return result"]


def emit(header: Header) -> dict[str, str]:
    functions = [line for each in header.functions for line in _function(each)]
    return {
        "wrappers/python/gradwire/abi.py": _ABI + "\n".join(_abi(header)) + "\n",
        "wrappers/python/gradwire/native.py": _NATIVE + "\n".join(functions) + "\n",
    }
