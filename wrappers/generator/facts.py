#!/usr/bin/env python3
"""Prints what compiled programs rely on: each constant's value, field's place and signature."""

from pathlib import Path

from header import parse

header = parse((Path(__file__).resolve().parents[2] / "api/gradwire.h").read_text(encoding="utf-8"))
for name, value in header.constants.items():
    if not name.startswith("GW_VERSION_"):
        print(f"{name} = {value}")
for struct in header.structs:
    for field in struct.fields:
        print(f"{struct.name}: {field.type.declare(field.name)} at {field.offset}")
for function in header.callbacks + header.functions:
    types = ", ".join(each.type.declare() for each in function.parameters)
    print(f"{function.name}({types}) -> {function.result.declare()}")
