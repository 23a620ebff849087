"""Finding the library."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

import gradwire
from ranks import ROOT, run_command


def python(code, **env):
    return run_command([sys.executable, "-c", f"import gradwire, sys\n{code}"], env=env).stdout


def complaint(library):
    code = "try: gradwire.Context()\nexcept gradwire.UnavailableError as error: print(error)"
    return python(code, GRADWIRE_LIBRARY=str(library))


def test_importing_brings_in_neither_torch_nor_numpy():
    assert python("gradwire.Context(); print({'torch', 'numpy'} & set(sys.modules))") == "set()\n"


def test_a_missing_library_says_what_to_do(tmp_path):
    message = complaint(tmp_path / "absent.so")
    assert "absent.so" in message
    assert "GRADWIRE_LIBRARY" in message


@pytest.mark.parametrize(
    ("version", "problem"),
    [
        (1, "is Gradwire 0.0, but this package needs"),
        (990100, "is Gradwire 99.1, but this package needs"),
        (gradwire.native.gw_version(), "too old: it has no gw_context_options_init"),
    ],
)
def test_another_version_says_what_to_do(tmp_path, version, problem):
    (tmp_path / "old.c").write_text(f"int gw_version(void) {{ return {version}; }}")
    run_command(["cc", "-shared", "-fPIC", tmp_path / "old.c", "-o", tmp_path / "old.so"])
    message = complaint(tmp_path / "old.so")
    assert problem in message
    assert "pip" in message


def test_the_packages_own_copy_comes_before_the_soname(tmp_path):
    built = gradwire.library_info().path
    shutil.copytree(ROOT / "wrappers/python/gradwire", tmp_path / "gradwire")
    env = {"GRADWIRE_LIBRARY": "", "LD_LIBRARY_PATH": os.path.dirname(built)}
    env["PYTHONPATH"] = str(tmp_path)
    code = "print(gradwire.library_info().path)"
    assert python(code, **env) == "libgradwire.so.0\n"
    (tmp_path / "gradwire/lib").mkdir()
    copy = shutil.copy(built, tmp_path / "gradwire/lib")
    assert python(code, **env) == f"{copy}\n"


def test_the_library_describes_itself():
    info = gradwire.library_info()
    assert info.version == gradwire.__version__
    assert info.isa in run_command(["gradwire", "info"]).stdout
    assert any(each.name == "ucx" and each.available for each in info.backends)


def test_the_library_describes_its_settings(monkeypatch):
    monkeypatch.setenv("GRADWIRE_TIMEOUT", "7,50")
    monkeypatch.setenv("GRADWIRE_JOB", "caf\udce9")
    monkeypatch.delenv("GRADWIRE_HEARTBEAT", raising=False)
    settings = gradwire.library_info().settings
    assert gradwire.Setting("GRADWIRE_TIMEOUT", "7.5", is_set=True) in settings
    assert gradwire.Setting("GRADWIRE_JOB", "caf\udce9", is_set=True) in settings
    assert gradwire.Setting("GRADWIRE_HEARTBEAT", "30", is_set=False) in settings
    monkeypatch.setenv("GRADWIRE_HEARTBEAT", "soon")
    with pytest.raises(gradwire.ArgumentError, match='GRADWIRE_HEARTBEAT is "soon"'):
        gradwire.library_info()


def test_the_info_command_says_whether_the_torch_extension_is_there(tmp_path):
    built = Path(gradwire.library_info().path)
    package = shutil.copytree(ROOT / "wrappers/python/gradwire", tmp_path / "gradwire")
    (package / "gradwire").symlink_to(shutil.which("gradwire"))
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    env = {"PYTHONPATH": str(tmp_path), "GRADWIRE_LIBRARY": shutil.copy(built, tmp_path)}
    extension = tmp_path / "gradwire-torch.so"

    def last_line():
        done = run_command([sys.executable, "-m", "gradwire", "info"], env=env)
        *rest, last = done.stdout.splitlines()
        assert rest == run_command(["gradwire", "info"]).stdout.splitlines()
        return last

    assert re.fullmatch("torch +extension missing: there is no .*Python.h.*longer", last_line())
    extension.write_text("damaged")
    assert last_line().startswith(f"torch    extension missing: {extension}: ")
    shutil.copy(built.with_name(extension.name), extension)
    assert last_line() == f"torch    extension available: {extension}"
    done = run_command([sys.executable, "-m", "gradwire", "info", "--json"], env=env)
    assert json.loads(done.stdout) == {
        **json.loads(run_command(["gradwire", "info", "--json"]).stdout),
        "torch_extension": {"available": True, "detail": str(extension)},
    }
