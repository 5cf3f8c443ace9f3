"""What the benchmarks share."""

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from ckgc.cli.output import say
from ckgc.hardware import default_device
from ckgc.terminal import table

Result = TypeVar("Result")


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    start = time.perf_counter()
    result = work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return result, time.perf_counter() - start


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The best of `repeats`."""
    return min(timed(work)[1] for _ in range(repeats))


# A child's peak memory starts at its parent's, so a small process stands between us and the command.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)
"""


def command(*words: object) -> tuple[float, int]:
    """Seconds and peak memory in MB of `python WORDS…`."""
    launched = subprocess.run(
        [sys.executable, "-c", LAUNCHER, sys.executable, *map(str, words)], capture_output=True, text=True
    )
    if launched.returncode:
        raise RuntimeError(f"{words} failed: {launched.stderr}")
    spent, peak = launched.stdout.split()
    return float(spent), int(peak)


def show(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    def brief(value: object) -> object:
        return (round(value) if value >= 100 else f"{value:.3g}") if isinstance(value, float) else value

    say(
        f"\n{title} ({default_device().type}, {torch.get_num_threads()} threads)",
        table(header, [list(map(brief, row)) for row in rows]),
    )
