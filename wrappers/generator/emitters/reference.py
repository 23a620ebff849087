"""The C reference of the manual."""

import textwrap

from emitters import NOTICE, wrap
from model import Enum, Function, Header, Struct

_INTRODUCTION = """\
# C reference

[Using Gradwire from C](c.md) shows how the calls fit together. Unless a function says otherwise:

- One thread at a time may use a handle. A parameter list, its reducer and optimizers, and the
  checkpoints that hold them count as one.
- A function marked *collective* is called by every rank of the group, in the same order.
- It borrows its arguments for the call, or until its request completes, and retains the handles
  that it needs for longer.
- A refused call changes nothing, and outputs are set only on success.
- Work on device memory starts after what `stream` holds when the call is made.
"""


def _anchor(title: str) -> str:
    return title.lower().replace(" ", "-")


def _cell(doc: str) -> str:
    return " ".join(doc.split()).replace("|", "\\|")


def _function(function: Function, name: str) -> list[str]:
    """No line breaks inside a parameter."""
    lines = textwrap.wrap(function.declare(name, space="\0"), 100, subsequent_indent="    ")
    code = ["```c", *(line.replace("\0", " ") for line in lines), "```"]
    return [f"### {function.name}", "", *code, "", *wrap(function.doc_with_marks), ""]


def _table(title: str, doc: str, columns: str, rows: list[str]) -> list[str]:
    rule = "|---" * (columns.count("|") + 1) + "|"
    return [f"### {title}", "", *wrap(doc), "", f"| {columns} |", rule, *rows, ""]


def _enum(enum: Enum) -> list[str]:
    rows = [f"| `{each.name}` | {each.value} | {_cell(each.doc)} |" for each in enum.constants]
    title = enum.name or f"{enum.constants[0].name}{' and others' * (len(rows) > 1)}"
    return _table(title, enum.doc, "name | value | meaning", rows)


def _struct(struct: Struct) -> list[str]:
    rows = [f"| `{each.type.declare(each.name)}` | {_cell(each.doc)} |" for each in struct.fields]
    return _table(struct.name, struct.doc, "field | meaning", rows)


def emit(header: Header) -> dict[str, str]:
    sections = list(dict.fromkeys(each.section for each in header.functions))
    titles = [*sections, "Handle types", "Structs", "Constants", "Callbacks"]
    lines = [f"<!-- {NOTICE} -->", _INTRODUCTION]
    lines += [*(f"- [{title}](#{_anchor(title)})" for title in titles), ""]
    for section in sections:
        doc = wrap(header.sections.get(section, ""))
        lines += [f"## {section}", "", *doc, *([""] if doc else [])]
        for function in header.functions:
            lines += _function(function, function.name) if function.section == section else []
    lines += ["## Handle types", "", "| handle | what it is |", "|---|---|"]
    lines += [f"| `{each.name}` | {_cell(each.doc)} |" for each in header.handles]
    lines += ["", "## Structs", "", *(line for each in header.structs for line in _struct(each))]
    lines += ["## Constants", "", *(line for each in header.enums for line in _enum(each))]
    lines += ["## Callbacks", ""]
    for callback in header.callbacks:
        lines += _function(callback, f"(*{callback.name})")
    return {"docs/reference.md": "\n".join(lines)}
