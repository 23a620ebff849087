import sys
from pathlib import Path

from ranks import ROOT, run_command


def test_the_public_names_are_those_on_the_list():
    kept = set((ROOT / "api/names/python.txt").read_text().splitlines())
    # In a new process, since torch adds methods to the class of each optimizer that is made.
    printed = run_command([sys.executable, Path(__file__).with_name("public_names.py")]).stdout
    found = set(printed.splitlines())
    assert not kept - found, "programs may use these: a signature may only gain optional arguments"
    assert not found - kept, "write public_names.py's output to the list, or make these private"
