"""What the benchmarks share."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ckgc.cli.output import say
from ckgc.hardware import default_device
from ckgc.terminal import table


def seconds(work: Callable[[], Any], repeats: int = 1) -> float:
    """The best of `repeats`."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def command(*words: object) -> tuple[float, int]:
    """Seconds and peak memory in MB of `python WORDS…`."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, words)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    errors = process.stderr.read().decode() if process.stderr else ""
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{words} failed: {errors}")
    return time.perf_counter() - start, usage.ru_maxrss // 1024


def show(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    def brief(value: object) -> object:
        return (round(value) if value >= 100 else f"{value:.3g}") if isinstance(value, float) else value

    say(
        f"\n{title} ({default_device().type}, {torch.get_num_threads()} threads)",
        table(header, [list(map(brief, row)) for row in rows]),
    )
