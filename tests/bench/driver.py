"""Measures Gradwire beside its peers. Each module in benchmarks/ adds cases."""

import argparse
import importlib
import json
import math
import statistics
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from harness import HERE, BenchError, Case, python_with, run

OURS = ("Gradwire", "")
COLUMNS = "{:26} {:>18} {:15} {:>18} {:>6} {:>6} {}"


@dataclass(frozen=True)
class Timing:
    """The spread is the interquartile range over the median."""

    median: float
    spread: float
    unit: str

    def __str__(self) -> str:
        if self.unit != "s":
            return f"{self.median:.2f} {self.unit}"
        scale, unit = (1e3, "ms") if self.median >= 1e-3 else (1e6, "us")
        return f"{self.median * scale:.2f} {unit} ({self.spread:.0%})"


def measure(case: Case, rounds: int) -> dict[tuple[str, str], Timing | None]:
    """Times the contenders in turn, reversing the order each round. None marks a failure."""
    contenders = {OURS: case.ours}
    for peer, settings in case.peers.items():
        contenders |= {(peer, name): contender for name, contender in settings.items()}
    seconds: dict[tuple[str, str], list[float]] = {key: [] for key in contenders}
    for number in range(rounds):
        for key in list(seconds)[:: -1 if number % 2 else 1]:
            try:
                if len(found := contenders[key]()) < 2 or not all(map(math.isfinite, found)):
                    raise BenchError(f"its samples are {found}")
                seconds[key] += found
            except Exception as error:  # whatever one contender does, the others are measured
                print(f"{case.name}, {' '.join(key)}: {error}", file=sys.stderr)
                del seconds[key]
    timings: dict[tuple[str, str], Timing | None] = dict.fromkeys(contenders)
    for key, values in seconds.items():
        low, median, high = statistics.quantiles(values, n=4)
        timings[key] = Timing(median, (high - low) / (median or 1), case.unit)
    return timings


def compare(case: Case, rounds: int) -> list[dict[str, object]]:
    """Prints and returns a row for each peer. One failed setting fails the peer's row."""
    timings = measure(case, rounds)
    ours = timings[OURS]
    rows: list[dict[str, object]] = []
    for peer, settings in case.peers.items():
        timed = {name: timing for name in settings if (timing := timings[peer, name])}
        best = min(timed, key=lambda name: timed[name].median, default="")
        theirs, target = timed.get(best), case.targets.get(peer)
        ratio, verdict = None, "failed"
        if ours and theirs and len(timed) == len(settings):
            ratio = theirs.median / ours.median
            verdict = "" if target is None else "met" if ratio >= target else "missed"
        shown = f"{ratio:.2f}" if ratio else "-"
        cells = (case.name, ours, f"{peer} {best}", theirs, shown, target)
        print(COLUMNS.format(*(str(each or "-") for each in cells), verdict), flush=True)
        rows.append(
            {
                "name": case.name,
                "bytes": case.bytes,
                "ours": asdict(ours) if ours else None,
                "peer": peer,
                "settings": {name: asdict(timing) for name, timing in timed.items()},
                "ratio": ratio,
                "target": target,
                "verdict": verdict,
            }
        )
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the start of a case's name")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows here")
    parser.add_argument("--quick", action="store_true", help="one round, without the largest")
    parser.add_argument("--rounds", type=int, metavar="N", help="turns of each contender (3)")
    parser.add_argument(
        "--plot", type=Path, metavar="SVG", help="draw model or sweep_size; needs --json"
    )
    options = parser.parse_args()
    if options.plot and not options.json:
        parser.error("--plot needs --json")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    cases: list[Case] = []
    for path in sorted((HERE / "benchmarks").glob("[a-z]*.py")):
        cases += importlib.import_module(f"benchmarks.{path.stem}").cases(options.quick)
    for name in options.names:
        if not any(case.name.startswith(name) for case in cases):
            parser.error(f"no case starts with {name!r}: {', '.join(c.name for c in cases)}")
    print(COLUMNS.format("case", "ours (spread)", "peer", "its time", "ratio", "target", ""))
    rows = []
    for case in cases:
        named = case.name.startswith(tuple(options.names))
        if named or not (options.names or case.name.startswith("sweep")):
            rows += compare(case, options.rounds or (1 if options.quick else 3))
        if options.json:  # as it goes, so that an interrupted run keeps its rows
            options.json.write_text(json.dumps(rows, indent=2) + "\n", encoding="utf-8")
    if options.plot:
        run(python_with("matplotlib"), HERE / "plot.py", options.json, options.plot, cwd=Path.cwd())
    return int(any(row["verdict"] == "failed" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
