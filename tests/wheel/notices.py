"""Checks that an installed, repaired wheel has a notice for all that it bundles or compiles in."""

import importlib.metadata
import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCES = ["api", "cli", "core", "kernels", "transport", "wrappers/python/extension"]

# The notice that each header calls for, and words that only its full text has.
COMPILED_IN = {
    "jansson.h": ("jansson", "Petri Lehtinen", "shall be included in all copies"),
    "xxhash.h": ("xxhash", "Yann Collet", "Redistributions in binary form"),
    "Random123/": ("random123", "D. E. Shaw Research", "Redistributions in binary form"),
    "cub/": ("cub", "Duane Merrill", "Redistributions in binary form"),
    "cuda_": ("cudart", "NVIDIA Corporation", "U.S. Government End Users"),
}
# These only declare what is loaded at run time, or come with the compiler, whose licence exempts
# what it compiles.
EXEMPT = re.compile(r"Python\.h|gradwire\.h|uc[ps]/.*|\w+intrin\.h|arm_neon\.h|[a-z_]+")

files = importlib.metadata.files("gradwire")
notices = {
    file.stem: " ".join(file.read_text().split()) for file in files if file.parent.name == "notices"
}

grafted = [file.name for file in files if file.parent.name == "gradwire.libs"]
assert grafted, "auditwheel grafted nothing, not even Jansson"
for library in grafted:
    name = re.match(r"(?:lib)?(.+?)-[0-9a-f]{8}\.", library)[1]
    assert name in notices, f"the wheel bundles {library}, but has no notices/{name}.txt"

system_headers = sys.stdin.read().split()
included = {
    header
    for folder in SOURCES
    for source in (ROOT / folder).rglob("*")
    if source.suffix in (".c", ".h", ".cu", ".cuh")
    for header in re.findall(r"^\s*#\s*include <(.+?)>", source.read_text(), re.MULTILINE)
}
assert "xxhash.h" in included
for header in included:
    if EXEMPT.fullmatch(header) or any(each.endswith(f"/{header}") for each in system_headers):
        continue
    assert header.startswith(tuple(COMPILED_IN)), f"<{header}> is compiled in, with no notice"
for name, *phrases in COMPILED_IN.values():
    for phrase in phrases:
        assert phrase in notices.get(name, ""), f"notices/{name}.txt is missing or lacks {phrase!r}"
print(f"bundled: {' '.join(grafted)}; notices: {' '.join(sorted(notices))}")
