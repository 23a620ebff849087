"""The header as cffi's `cdef` takes it."""

from emitters import NOTICE
from model import Function, Header


def _signature(function: Function, name: str) -> str:
    parameters = ", ".join(each.type.declare(each.name) for each in function.parameters)
    return f"{function.result.declare(name)}({parameters or 'void'});"


def emit(header: Header) -> dict[str, str]:
    lines = [f"/* {NOTICE} */"]
    for enum in header.enums:
        lines += [f"typedef {enum.scalar} {enum.name};"] if enum.name else []
        lines += [f"#define {each.name} {each.value}" for each in enum.constants]
    lines += [f"typedef struct {each.name} {each.name};" for each in header.handles]
    lines += [f"typedef {_signature(each, f'(*{each.name})')}" for each in header.callbacks]
    for struct in header.structs:
        lines.append(f"typedef struct {struct.name} {{")
        lines += [f"    {each.type.declare(each.name)};" for each in struct.fields]
        lines.append(f"}} {struct.name};")
    lines += [_signature(each, each.name) for each in header.functions]
    return {"wrappers/python/gradwire/gradwire.cdef": "\n".join(lines) + "\n"}
