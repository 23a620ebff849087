"""Each module here is an emitter, and is found by itself.

It defines `emit(header: model.Header) -> dict[str, str]`: the text of each file, by its path from
the project's root. The output depends on the header alone.
"""

import textwrap

NOTICE = "Generated from api/gradwire.h by wrappers/generator/generate.py. Do not edit."


def wrap(doc: str, prefix: str = "", width: int = 100) -> list[str]:
    """A doc comment as lines that start with `prefix`, with a blank one between paragraphs."""
    lines: list[str] = []
    for paragraph in doc.splitlines():
        lines += [prefix.rstrip()] if lines else []
        lines += textwrap.wrap(
            paragraph,
            width,
            initial_indent=prefix,
            subsequent_indent=prefix,
            break_on_hyphens=False,
        )
    return lines
