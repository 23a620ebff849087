"""Checks what an installed package holds. tests/suites/wheel.sh runs it in a new environment."""

import importlib.metadata
import signal
import subprocess
import sys
from pathlib import Path

import gradwire

package = Path(gradwire.__file__).parent
assert package.is_relative_to(sys.prefix), f"{package} is not the installed copy"
assert (package / "py.typed").is_file()
assert (package / "gradwire-torch.so").is_file()
assert (package / "gradwire.cdef").is_file()
for name in ("gradwire.h", "gradwire_dlopen.h"):
    header = Path(__file__).parents[2] / "api" / name
    assert (package / "include" / name).read_bytes() == header.read_bytes()

info = subprocess.check_output(["gradwire", "info"], text=True)
print(info, end="")
assert info.split()[:2] == ["version", importlib.metadata.version("gradwire")]
assert "ucx      available" in info
assert "torch    extension available" in info
assert "cuda     available" in info or "cuda     missing: NVIDIA's driver" in info

# The command passes on arguments and statuses as they are, and none of Python's ignored signals.
launch = ["gradwire", "run", "-n", "1", "/bin/sh", "-c"]
assert "a  'b" in subprocess.check_output([*launch, 'echo "$0"', "a  'b"], text=True)
assert subprocess.run([*launch, "exit 7"], capture_output=True, check=False).returncode == 7
Path("script.py").write_text("import sys; print(sys.prefix)")
assert sys.prefix in subprocess.check_output(["gradwire", "run", "-n1", "script.py"], text=True)
ignored = subprocess.check_output([*launch, "/bin/grep SigIgn /proc/self/status"], text=True)
for number in (signal.SIGPIPE, signal.SIGXFSZ):
    assert not int(ignored.split()[-1], 16) >> (number - 1) & 1, f"ranks ignore {number.name}"
