"""How the GPU benchmarks start, time their work and print it.

Each line is `name | measured | target | met` or `missed`, which the bundle's `run` reads.
"""

import argparse
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch

Work = Callable[[], object]


@dataclass(frozen=True)
class Timing:
    """Seconds for one step. The spread is the interquartile range over the median."""

    median: float
    spread: float

    def __str__(self) -> str:
        return f"{self.median * 1e3:.3f} ms ({self.spread:.0%})"


@dataclass(frozen=True)
class Race:
    """Times contenders in turn, after a round to warm up. Each takes the same number of steps."""

    device: str
    rounds: int = 7
    steps_a_round: int = 5

    @property
    def steps(self) -> int:
        return (1 + self.rounds) * self.steps_a_round

    def __call__(self, *contenders: Work) -> list[Timing]:
        finish: Work = torch.cuda.synchronize if self.device == "cuda" else lambda: None
        seconds: list[list[float]] = [[] for _ in contenders]
        for number in range(1 + self.rounds):
            for work, samples in list(zip(contenders, seconds, strict=True))[:: (-1) ** number]:
                finish()
                start = time.perf_counter()
                for _ in range(self.steps_a_round):
                    work()
                finish()
                samples.append((time.perf_counter() - start) / self.steps_a_round)
        quartiles = [statistics.quantiles(samples[1:], n=4) for samples in seconds]
        return [Timing(median, (high - low) / median) for low, median, high in quartiles]


def is_rehearsal(description: str | None) -> bool:
    """Reads the command line."""
    parser = argparse.ArgumentParser(description=description)
    purpose = "small sizes on the CPU, which checks this script and measures nothing"
    parser.add_argument("--rehearse", action="store_true", help=purpose)
    rehearse: bool = parser.parse_args().rehearse
    if not rehearse and not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU")
    return rehearse


def run_each(benchmarks: Iterable[Work]) -> None:
    """One that raises does not cost the others their results, but the program then fails."""
    faults = []
    for benchmark in benchmarks:
        try:
            benchmark()
        except Exception as error:
            traceback.print_exc()
            faults.append(repr(error))
        torch.cuda.empty_cache()  # Gradwire's pool cannot take what torch has cached
    if faults:
        sys.exit("; ".join(faults))


def show(name: str, measured: str, target: str, met: bool) -> None:
    print(f"{name} | {measured} | {target} | {'met' if met else 'missed'}", flush=True)


def show_ratio(name: str, measured: str, ratio: float, target: float) -> None:
    show(name, f"{ratio:.2f}x: {measured}", f"{target}x", ratio >= target)


def show_speed(name: str, ours: Timing, theirs: Timing, target: float) -> None:
    show_ratio(name, f"{ours} against {theirs}", theirs.median / ours.median, target)
