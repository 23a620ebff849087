#!/usr/bin/env python3
"""Writes every language's binding from api/gradwire.h."""

import argparse
import importlib
import pkgutil
import sys
from pathlib import Path

import emitters
from header import parse
from model import Header
from tokens import HeaderError


def outputs(header: Header) -> dict[str, str]:
    files: dict[str, str] = {}
    for module in pkgutil.iter_modules(emitters.__path__):
        files |= importlib.import_module(f"emitters.{module.name}").emit(header)
    return files


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing; fail if any is stale")
    parser.add_argument(
        "--root", type=Path, default=Path(__file__).resolve().parents[2], help="the source tree"
    )
    arguments = parser.parse_args()
    source = arguments.root / "api/gradwire.h"
    try:
        files = outputs(parse(source.read_text(encoding="utf-8")))
    except (HeaderError, OSError) as error:
        print(f"{source}: {error}", file=sys.stderr)
        return 2
    stale = False
    for name, text in files.items():
        path = arguments.root / name
        if path.exists() and path.read_text(encoding="utf-8") == text:
            continue
        if arguments.check:
            print(f"{name} is stale: run wrappers/generator/generate.py", file=sys.stderr)
            stale = True
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
            print(f"wrote {name}")
    return int(stale)


if __name__ == "__main__":
    sys.exit(main())
