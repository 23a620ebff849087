"""The generator, and its Python output against the C compiler."""

import ctypes
import importlib
import re
import shutil
import sys

import cffi
import pytest

import gradwire
from gradwire import abi, native
from ranks import ROOT, run_command

GENERATOR = ROOT / "wrappers/generator"
HEADER = (ROOT / "api/gradwire.h").read_text()
STRUCTS = re.findall(r"typedef struct (\w+) \{", HEADER)


@pytest.fixture
def parse(monkeypatch):
    monkeypatch.syspath_prepend(GENERATOR)
    return importlib.import_module("header").parse


@pytest.fixture(scope="module")
def ffi():
    made = cffi.FFI()
    made.cdef((ROOT / "wrappers/python/gradwire/gradwire.cdef").read_text())
    return made


def generate(*arguments):
    return run_command([sys.executable, GENERATOR / "generate.py", *arguments], check=False)


def compiler_says(expressions, folder):
    lines = "".join(f'printf("%lld\\n", (long long)({each}));\n' for each in expressions)
    includes = '#include "gradwire.h"\n#include <stddef.h>\n#include <stdio.h>\n'
    (folder / "probe.c").write_text(f"{includes}int main(void) {{ {lines} }}")
    run_command(["cc", "-I", ROOT / "api", folder / "probe.c", "-o", folder / "probe"])
    values = run_command([folder / "probe"]).stdout.split()
    return dict(zip(expressions, map(int, values), strict=True))


def layout(name, size, fields):
    facts = {f"sizeof({name})": size}
    for field, offset, width in fields:
        facts[f"offsetof({name}, {field})"] = offset
        facts[f"sizeof((({name} *)0)->{field})"] = width
    return facts


def test_committed_bindings_are_current():
    result = generate("--check")
    assert (result.returncode, result.stdout) == (0, "")


def test_check_finds_stale_output_and_writes_nothing(tmp_path):
    shutil.copytree(ROOT / "api", tmp_path / "api")
    assert generate("--root", tmp_path).returncode == 0
    assert generate("--root", tmp_path, "--check").returncode == 0
    (tmp_path / "api/gradwire.h").write_text(HEADER.replace("GW_BOOL = 13", "GW_BOOL = 99"))
    result = generate("--root", tmp_path, "--check")
    assert result.returncode == 1
    assert "abi.py is stale" in result.stdout
    assert "GW_BOOL: Final = 13" in (tmp_path / "wrappers/python/gradwire/abi.py").read_text()


def test_struct_layouts_are_the_compilers(ffi, parse, tmp_path):
    by_ctypes, by_cffi, by_model = {}, {}, {}
    for name in STRUCTS:
        struct = getattr(abi, name)
        fields = [(field, getattr(struct, field)) for field, _ in struct._fields_]
        fields = [(field, each.offset, each.size) for field, each in fields]
        by_ctypes |= layout(name, ctypes.sizeof(struct), fields)
        fields = [(field, f.offset, ffi.sizeof(f.type)) for field, f in ffi.typeof(name).fields]
        by_cffi |= layout(name, ffi.sizeof(name), fields)
    for struct in parse(HEADER).structs:
        fields = [(each.name, each.offset, each.type.size) for each in struct.fields]
        by_model |= layout(struct.name, struct.size, fields)
    assert by_ctypes == by_cffi == by_model == compiler_says(list(by_ctypes), tmp_path)


def test_constants_are_the_compilers(ffi, tmp_path):
    expected = compiler_says(re.findall(r"\b(GW_\w+) =", HEADER), tmp_path)
    assert {name: getattr(abi, name) for name in expected} == expected
    assert {name: getattr(ffi.dlopen(None), name) for name in expected} == expected


def test_every_function_is_bound_and_documented():
    code = run_command(["cc", "-E", "-P", ROOT / "api/gradwire.h"]).stdout
    assert set(re.findall(r"\b(gw_\w+)\(", code)) == abi.SIGNATURES.keys()
    assert all(getattr(native, name).__doc__ for name in abi.SIGNATURES)


def test_declarations_have_the_compilers_types(tmp_path):
    """C refuses a function that is declared again with another type."""
    text = (ROOT / "wrappers/python/gradwire/gradwire.cdef").read_text()
    functions = [line for line in text.splitlines() if re.match(r"\w.*\bgw_\w+\(", line)]
    assert len(functions) == len(abi.SIGNATURES)
    (tmp_path / "again.c").write_text("\n".join(['#include "gradwire.h"', *functions]))
    run_command(["cc", "-fsyntax-only", "-I", ROOT / "api", tmp_path / "again.c"])


def test_cffi_calls_the_library(ffi):
    library = ffi.dlopen(gradwire.library_info().path)
    tensor, info = ffi.new("gw_tensor **"), ffi.new("gw_tensor_info *")
    assert library.gw_tensor_create(library.GW_INT16, 2, [3, 5], tensor) == library.GW_OK
    info.size = ffi.sizeof("gw_tensor_info")
    assert library.gw_tensor_describe(tensor[0], info) == library.GW_OK
    assert (info.dtype, info.elements, list(info.strides[0:2])) == (library.GW_INT16, 15, [5, 1])
    assert library.gw_release(tensor[0]) == library.GW_OK


def test_each_status_has_an_exception():
    statuses = {value for name, value in vars(abi).items() if name.startswith("GW_ERROR_")}
    assert gradwire.errors.BY_STATUS.keys() == statuses
    assert issubclass(gradwire.Error, RuntimeError)


def test_the_model_keeps_marks_and_comments(parse):
    header = parse(HEADER)
    function = next(each for each in header.functions if each.name == "gw_all_gather")
    marks = {p.name: (p.out, p.nullable, p.owned, p.length) for p in function.parameters}
    assert marks["counts"] == (False, True, False, "ranks")
    assert marks["request"] == (True, True, True, None)
    assert (function.blocking, function.section) == (True, "Collectives")
    assert function.doc.startswith("Joins every rank's `input`")
    assert header.sections["Collectives"].startswith("Each starts the work")
    assert header.enums[2].constants[1].doc == "not finished yet: wait again"


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("#define GW_LIMIT 3", "cannot read '#define"),
        ("#if 0\n#endif", "cannot read '#if 0"),
        ("GW_API int32_t gw_f(void);", "has no /** comment */"),
        ("/** F. */ int32_t gw_f(void);", "expected 'enum'"),
        ("/** F. */ static inline int32_t gw_f(void) { }", "expected 'enum'"),
        ("/** F. */ GW_API int gw_f(void);", "unknown type or mark int"),
        ("/** F. */ GW_API int32_t gw_f();", "expected a word"),
        ("/** F. */ GW_API int32_t f(void);", "does not start with gw_"),
        ("/** F. */ GW_API int32_t gw_version(void);", "declared twice"),
        ("/** F. */ GW_API int32_t gw_f(int32_t n, ...);", "cannot read '..."),
        ("/** F. */ GW_API int32_t gw_f(int32_t n[2]);", "cannot read '["),
        ("/** F. */ GW_API int32_t gw_f(gw_counters value);", "cannot cross"),
        ("/** F. */ GW_API int32_t gw_f(GW_BORROWED void *p);", "unknown type or mark"),
        ("/** F. */ GW_API int32_t gw_f(int32_t *p);", "needs GW_OUT or GW_LENGTH"),
        ("/** F. */ GW_API int32_t gw_f(GW_OUT int32_t n);", "is no pointer"),
        ("/** F. */ GW_API int32_t gw_f(GW_OUT const int32_t *p);", "but const"),
        ("/** F. */ GW_API int32_t gw_f(GW_LENGTH(n) int32_t *p);", "no integer argument"),
        ("/** E. */ enum { GW_A };", "expected '='"),
        ("/** E. */ enum { GW_A = 010 };", "cannot read '010"),
        ("/** E. */ enum { GW_A = 1 << 2 };", "cannot read '<<"),
        ("/** E. */ enum { GW_A = 4294967296 };", "does not fit"),
        ("/** U. */ typedef union gw_u { double x; } gw_u;", "unknown type or mark union"),
        ("/** S. */ typedef struct gw_s { double x; /**< x */ } gw_s;", "must start with"),
        ("/** S. */ typedef struct gw_s { uint64_t size; } gw_s;", "has no comment"),
        ("/** S. */ typedef struct gw_s { uint64_t size : 3; } gw_s;", "cannot read ':"),
    ],
)
def test_the_parser_refuses_what_it_does_not_know(parse, source, problem):
    before, mark, after = HEADER.rpartition("#ifdef __cplusplus")
    line = before.count("\n") + 1
    with pytest.raises(Exception, match=f"^line {line}: .*{re.escape(problem)}"):
        parse(f"{before}{source}\n{mark}{after}")
