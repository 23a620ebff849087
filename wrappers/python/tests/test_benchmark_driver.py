"""A contender that fails is reported as failed, and the others are still measured."""

import importlib
from functools import partial

from ranks import ROOT


def test_a_peer_may_crash_hang_or_print_nonsense(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/bench")
    driver, harness = map(importlib.import_module, ("driver", "harness"))
    monkeypatch.setattr(harness, "LONGEST_SECONDS", 1)
    commands = {
        "crashes": "kill -ABRT $$",
        "hangs": "exec sleep 60",
        "garbles": "echo seconds: soon",
        "is_empty": "echo seconds:",
        "works": "echo seconds: 3 3",
    }
    peers = {
        name: {"": partial(harness.samples, "sh", "-c", each)} for name, each in commands.items()
    }
    rows = driver.compare(harness.Case("case", lambda: [1, 1], peers, {"works": 2}), rounds=2)
    assert [(row["verdict"], row["ratio"]) for row in rows] == [("failed", None)] * 4 + [("met", 3)]
