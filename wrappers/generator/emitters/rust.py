"""The gradwire-sys crate: every constant, type and function, with compile-time layout checks."""

import re

from emitters import NOTICE, wrap
from model import Enum, Function, Header, Struct, Type

_SCALARS = {"uint8_t": "u8", "int32_t": "i32", "int64_t": "i64", "uint64_t": "u64", "double": "f64"}
_BASES = _SCALARS | {"void": "c_void", "char": "c_char"}
# Those that a C name may be, and that r# makes usable.
_KEYWORDS = (
    "abstract|as|async|await|become|box|dyn|final|fn|gen|impl|in|let|loop|macro|match|mod|move|mut"
    "|override|priv|pub|ref|trait|try|type|typeof|unsafe|unsized|use|virtual|where|yield"
)

_START = f"""// {NOTICE}

use core::ffi::{{c_char, c_void}};
use core::marker::{{PhantomData, PhantomPinned}};
use core::mem::offset_of;
"""


def _type(kind: Type) -> str:
    text = _BASES.get(kind.name, kind.name)
    for const in (kind.const, kind.const_pointers)[: kind.pointers]:
        text = f"*{'const' if const else 'mut'} {text}"
    return text


def _name(name: str) -> str:
    return f"r#{name}" if re.fullmatch(_KEYWORDS, name) else name


def _doc(text: str, indent: str = "") -> list[str]:
    """Outside code spans, Markdown would take brackets for a link or a tag."""
    parts = text.split("`")
    parts[::2] = [re.sub(r"[\[\]<>]", r"\\\g<0>", part) for part in parts[::2]]
    parts[::2] = [re.sub(r"\b(gw_\w+)\(\)", r"[`\1`]", part) for part in parts[::2]]
    return wrap("`".join(parts), f"{indent}/// ")


def _signature(function: Function) -> str:
    parameters = ", ".join(
        f"{_name(each.name)}: {_type(each.type)}" for each in function.parameters
    )
    returns = function.result.declare() != "void"
    return f"({parameters})" + (f" -> {_type(function.result)}" if returns else "")


def _enum(enum: Enum) -> list[str]:
    scalar = _SCALARS[enum.scalar]
    lines = ["", *_doc(enum.doc), f"pub type {enum.name} = {scalar};"] if enum.name else [""]
    for each in enum.constants:
        lines += _doc(each.doc or enum.doc)
        lines.append(f"pub const {each.name}: {enum.name or scalar} = {each.value};")
    return lines


def _struct(struct: Struct) -> list[str]:
    lines = ["", *_doc(struct.doc), "#[repr(C)]", "#[derive(Clone, Copy, Debug)]"]
    lines.append(f"pub struct {struct.name} {{")
    for each in struct.fields:
        lines += [*_doc(each.doc, "    "), f"    pub {_name(each.name)}: {_type(each.type)},"]
    lines += [
        "}",
        "",
        "const _: () = {",
        f"    assert!(size_of::<{struct.name}>() == {struct.size});",
    ]
    for each in struct.fields:
        lines.append(
            f"    assert!(offset_of!({struct.name}, {_name(each.name)}) == {each.offset});"
        )
    return [*lines, "};"]


def _function(function: Function, section: str) -> list[str]:
    doc = function.doc_with_marks + (section and f"\n{function.section}: {section}")
    return ["", *_doc(doc, "    "), f"    pub fn {function.name}{_signature(function)};"]


def emit(header: Header) -> dict[str, str]:
    lines = [line for enum in header.enums for line in _enum(enum)]
    for handle in header.handles:
        lines += ["", *_doc(handle.doc), "#[repr(C)]", "#[derive(Debug)]"]
        lines.append(f"pub struct {handle.name}([u8; 0], PhantomData<(*mut u8, PhantomPinned)>);")
    for callback in header.callbacks:
        pointer = f'Option<unsafe extern "C" fn{_signature(callback)}>'
        lines += ["", *_doc(callback.doc), f"pub type {callback.name} = {pointer};"]
    for struct in header.structs:
        lines += _struct(struct)
    functions = [
        line
        for each in header.functions
        for line in _function(each, header.sections.get(each.section, ""))
    ]
    lines += ["", 'unsafe extern "C" {', *functions[1:], "}"]
    return {"wrappers/rust/gradwire-sys/src/generated.rs": _START + "\n".join(lines) + "\n"}
