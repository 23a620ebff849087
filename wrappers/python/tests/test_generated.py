import sys

from ranks import ROOT, run_command


def test_committed_bindings_are_current():
    assert (
        run_command([sys.executable, ROOT / "wrappers/generator/generate.py", "--check"]).stdout
        == ""
    )
