"""The header as cffi's `cdef` takes it."""

from emitters import NOTICE
from model import Header


def emit(header: Header) -> dict[str, str]:
    lines = [f"/* {NOTICE} */"]
    for enum in header.enums:
        lines += [f"typedef {enum.scalar} {enum.name};"] if enum.name else []
        lines += [f"#define {each.name} {each.value}" for each in enum.constants]
    lines += [f"typedef struct {each.name} {each.name};" for each in header.handles]
    lines += [f"typedef {each.declare(f'(*{each.name})')}" for each in header.callbacks]
    for struct in header.structs:
        lines.append(f"typedef struct {struct.name} {{")
        lines += [f"    {each.type.declare(each.name)};" for each in struct.fields]
        lines.append(f"}} {struct.name};")
    lines += [each.declare(each.name) for each in header.functions]
    return {"wrappers/python/gradwire/gradwire.cdef": "\n".join(lines) + "\n"}
