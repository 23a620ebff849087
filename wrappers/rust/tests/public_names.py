"""Prints the public names of a crate, sorted. Usage: public_names.py FOLDER, of rustdoc's pages."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From here on, a page lists what other traits and types bring.
BORROWED = r'id="(?:aliased-type|deref-methods|\w+-implementations|foreign-impls|implementors)'
MEMBER = r'id="(?:method|variant|structfield|associatedconstant|associatedtype)\.(\w+)"'


def names(folder: Path) -> Iterator[str]:
    yield from re.findall(r'id="reexport\.(\w+)"', (folder / "index.html").read_text())
    for page in folder.glob("*.*.html"):
        item = page.name.split(".")[1]
        yield item
        for member in re.findall(MEMBER, re.split(BORROWED, page.read_text())[0]):
            yield f"{item}::{member}"


if __name__ == "__main__":
    print(*sorted(set(names(Path(sys.argv[1])))), sep="\n")
