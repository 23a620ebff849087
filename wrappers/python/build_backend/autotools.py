"""A Hatchling hook that builds the C library and command, and puts them in the package."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.builders.sdist import SdistBuilder

SONAME = "libgradwire.so.0"
CUDA_MODULE = "gradwire-cuda.so"
EXTENSION = "gradwire-torch.so"

# The command finds the library beside itself. The escapes are for make, then for its shell.
RUN_PATH = r"-Wl,-rpath,\$$ORIGIN"


def require_tools() -> None:
    """Names everything that is missing at once. Configure names missing libraries."""
    compiler = shlex.split(os.environ.get("CC") or "cc")
    packages = {
        compiler[0]: "gcc libc6-dev",
        "make": "make",
        "autoconf": "autoconf",
        "automake": "automake",
        "libtoolize": "libtool",
        "pkg-config": "pkg-config",
    }
    missing = {tool: package for tool, package in packages.items() if not shutil.which(tool)}
    if compiler[0] not in missing:
        probe = subprocess.run(
            [*compiler, "-E", "-"], input=b"#include <stdio.h>\n", capture_output=True, check=False
        )
        if probe.returncode:
            missing["stdio.h"] = "libc6-dev"
    if missing:
        raise SystemExit(
            f"Gradwire cannot be built without {', '.join(missing)}. "
            f"On Debian: apt-get install {' '.join(missing.values())}"
        )


def run(folder: Path, *command: str) -> None:
    """Ends the build with no traceback on failure, so that the tool's own message comes last."""
    status = subprocess.run(command, cwd=folder, check=False).returncode
    if status:
        raise SystemExit(f"Gradwire's build stopped: {command[0]} exited with status {status}")


def copy_sources(root: str, copy: Path) -> None:
    """Copies what an sdist would hold, because autoreconf writes beside the sources."""
    for file in SdistBuilder(root).recurse_included_files():
        target = copy / file.distribution_path
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(file.path, target)


def build_extension(objects: Path) -> dict[str, Path]:
    """It only makes gradwire.torch faster, so a Python that cannot have it goes without."""
    include = sysconfig.get_path("include")
    if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        return {}
    if not Path(include, "Python.h").exists():
        print(f"{EXTENSION} is left out: it needs Python.h (python3-dev)", file=sys.stderr)
        return {}
    command = ["make", f".libs/{EXTENSION}"]
    variables = os.environ | {"PYTHON_INCLUDE": include}
    if subprocess.run(command, cwd=objects, env=variables, check=False).returncode:
        print(f"{EXTENSION} is left out: it did not compile", file=sys.stderr)
        return {}
    return {EXTENSION: objects / ".libs" / EXTENSION}


def build(root: str, work: Path) -> dict[str, Path]:
    """Builds under `work`, and returns the products by their place in the package."""
    source, objects, stage = work / "source", work / "objects", work / "stage"
    copy_sources(root, source)
    objects.mkdir()
    run(source, "sh", "autogen.sh")
    run(
        objects,
        "../source/configure",
        "--quiet",
        # For a system folder, libtool adds no run path of its own.
        "--prefix=/usr",
        "--libdir=/usr/lib",
        "--disable-dependency-tracking",
        "--with-check=no",
        f"CFLAGS={os.environ.get('CFLAGS', '-O2')}",
        f"LDFLAGS={os.environ.get('LDFLAGS', '')} {RUN_PATH}",
        *shlex.split(os.environ.get("GRADWIRE_CONFIGURE_FLAGS", "")),
    )
    run(objects, "make", f"-j{len(os.sched_getaffinity(0))}", "install-exec", f"DESTDIR={stage}")
    module = stage / "usr/lib" / CUDA_MODULE
    return {
        **({CUDA_MODULE: module} if module.exists() else {}),
        **build_extension(objects),
        SONAME: (stage / "usr/lib" / SONAME).resolve(strict=True),
        "gradwire": stage / "usr/bin/gradwire",
        "include/gradwire.h": source / "api/gradwire.h",
        "include/gradwire_dlopen.h": source / "api/gradwire_dlopen.h",
    }


class AutotoolsHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        require_tools()
        self.work = tempfile.TemporaryDirectory(prefix="gradwire-")
        for place, product in build(self.root, Path(self.work.name)).items():
            if version == "editable":
                target = Path(self.root, "wrappers/python/gradwire", place)
                target.parent.mkdir(exist_ok=True)
                target.unlink(missing_ok=True)  # a running process may have it mapped
                shutil.copy2(product, target)
            else:
                build_data["force_include"][str(product)] = f"gradwire/{place}"
        # The library is loaded through ctypes and the extension is optional, so any Python will do.
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["tag"] = f"py3-none-{platform}"
        build_data["pure_python"] = False

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.work.cleanup()
