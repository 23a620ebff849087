"""Compares gradwire-sys with the header, as rustc and the C compiler see them.

Usage: check_binding.py FOLDER, where it writes its programs. It shares no code with the generator.
"""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
HEADER = ROOT / "api/gradwire.h"
BINDING = ROOT / "wrappers/rust/gradwire-sys/src/generated.rs"
C_TYPES = {"f64": "double", "u8": "uint8_t", "i32": "int32_t", "i64": "int64_t", "u64": "uint64_t"}


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def c_type(rust: str) -> str:
    """`*const *mut T` is `T * const *`."""
    *pointers, base = rust.split()
    stars = ["const *" if each == "*const" else "*" for each in reversed(pointers)]
    return " ".join([C_TYPES.get(base, base.removeprefix("c_")), *stars])


def c_function(name: str, parameters: str, result: str) -> str:
    types = [c_type(each.partition(": ")[2]) for each in parameters.split(", ") if each]
    return f"{c_type(result or 'c_void')} {name}({', '.join(types) or 'void'});"


def redeclarations(header: str, binding: str) -> list[str]:
    """C refuses a name that is declared again with another type."""
    functions = re.findall(r"pub fn (\w+)\((.*)\) -> (.*);", binding)
    assert {each[0] for each in functions} == set(re.findall(r"\b(gw_\w+)\(", header))
    lines = [c_function(*each) for each in functions]
    for name, *rest in re.findall(r"pub type (\w+) = Option<.* fn\((.*)\)(?: -> (.*))?>;", binding):
        lines.append("typedef " + c_function(f"(*{name})", *rest))
    for name, base in re.findall(r"pub type (\w+) = (\w+);", binding):
        lines.append(f"typedef {c_type(base)} {name};")
    for struct, body in re.findall(r"pub struct (\w+) \{(.*?)\n\}", binding, re.DOTALL):
        for field, kind in re.findall(r"pub (?:r#)?(\w+): (.*),", body):
            name = f"field_{struct}_{field}"
            lines.append(f"extern {c_type(kind)} {name};")
            lines.append(f"extern __typeof__((({struct} *)0)->{field}) {name};")
    return lines


def facts(header: str) -> dict[str, str]:
    """Each constant, size and offset: its expression in C, and in Rust."""
    found = {name: name for name in re.findall(r"\b(GW_\w+) =", header)}
    for struct, body in re.findall(r"typedef struct (gw_\w+) \{(.*?)\}", header, re.DOTALL):
        found[f"sizeof({struct})"] = f"size_of::<{struct}>()"
        for field in re.findall(r"(\w+);", body):
            found[f"offsetof({struct}, {field})"] = f"std::mem::offset_of!({struct}, r#{field})"
    return found


def main(folder: Path) -> None:
    header = output("cc", "-E", "-P", HEADER)
    expressions = facts(header)
    lines = [f'#include "{HEADER}"', "#include <stddef.h>", "#include <stdio.h>"]
    lines += [*redeclarations(header, BINDING.read_text()), "int main(void) {"]
    lines += [f'printf("%lld\\n", (long long){each});' for each in expressions]
    (folder / "probe.c").write_text("\n".join([*lines, "}"]))
    output("cc", folder / "probe.c", "-o", folder / "probe")
    in_c = output(folder / "probe").split()

    lines = [f'include!(r#"{BINDING}"#);', "fn main() {"]
    lines += [f'println!("{{}}", {each});' for each in expressions.values()]
    (folder / "probe.rs").write_text("\n".join([*lines, "}"]))
    output("rustc", "--edition=2024", "-Awarnings", folder / "probe.rs", "-o", folder / "probe")
    for name, c, rust in zip(expressions, in_c, output(folder / "probe").split(), strict=True):
        assert c == rust, f"{name} is {c} in C, but {rust} in Rust"
    print(f"Rust and C agree on every type, and on {len(in_c)} constants, sizes and offsets")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
