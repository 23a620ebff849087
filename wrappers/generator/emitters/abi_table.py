"""The signatures from which the ABI test calls every export. See tests/abi/signatures.h."""

from emitters import NOTICE
from model import Header, Parameter, Struct, Type


def _ffi_type(kind: Type) -> str:
    if kind.scalar is None:
        return "&ffi_type_void"
    name = kind.scalar.removesuffix("_t")
    return f"&ffi_type_{'s' if name.startswith('int') else ''}{name}"


def _type(kind: Type) -> str:
    return f'{{"{kind.name}", ABI_{kind.kind.upper()}, {kind.pointers}, {_ffi_type(kind)}}}'


def _handle_fields(struct: Struct) -> str:
    entries = [
        f'{{"{each.name}", "{each.type.name}", offsetof({struct.name}, {each.name})}}'
        for each in struct.fields
        if each.type.kind == "handle"
    ]
    return f"(const abi_field[]){{{', '.join([*entries, '{0}'])}}}"


def _parameter(header: Header, parameter: Parameter) -> str:
    kind = parameter.type
    fields = [f'.name = "{parameter.name}"', f".type = {_type(kind)}"]
    fields += [
        f".{mark} = true" for mark in ("out", "nullable", "owned") if getattr(parameter, mark)
    ]
    if parameter.length:
        fields.append(f'.length = "{parameter.length}"')
    for struct in header.structs:
        if struct.name == kind.name:
            fields += [f".size = sizeof({kind.name})", f".handles = {_handle_fields(struct)}"]
    for enum in header.enums:
        if enum.name == kind.name:
            fields += [f".first = {enum.constants[0].name}", f".last = {enum.constants[-1].name}"]
    return f"        {{{', '.join(fields)}}},"


def emit(header: Header) -> dict[str, str]:
    lines = [f"/* {NOTICE} */", "/* clang-format off */", '#include "tests/abi/signatures.h"', ""]
    lines.append("const char *const abi_handles[] = {")
    lines += [f'    "{each.name}",' for each in header.handles]
    lines += ["};", f"const int abi_handle_count = {len(header.handles)};", ""]
    lines.append("const abi_function abi_functions[] = {")
    for function in header.functions:
        start = f'    {{"{function.name}", {_type(function.result)}, {len(function.parameters)}, '
        if function.parameters:
            lines.append(start + "(const abi_parameter[]){")
            lines += [_parameter(header, each) for each in function.parameters]
            lines.append("    }},")
        else:
            lines.append(start + "NULL},")
    lines += ["};", f"const int abi_function_count = {len(header.functions)};"]
    return {"tests/abi/signatures.c": "\n".join(lines) + "\n"}
