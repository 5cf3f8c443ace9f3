"""The terminal: tables, and progress bars that are silent unless a command switches them on."""

import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from operator import length_hint
from typing import TypeVar

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

Item = TypeVar("Item")

MANY_COLUMNS = 10
REMINDER_SECONDS = 60

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_bars: ContextVar[Progress | None] = ContextVar("bars", default=None)


@contextmanager
def shown() -> Iterator[None]:
    label = TextColumn("{task.description}", markup=False)
    columns = (label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TimeRemainingColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bars:
        token, over = _bars.set(bars), threading.Event()
        if not console.is_terminal:
            threading.Thread(target=_remind, args=(bars, over), daemon=True).start()
        try:
            yield
        finally:
            over.set()
            _bars.reset(token)


def _remind(bars: Progress, over: threading.Event) -> None:
    """A log cannot redraw a bar, so it gets a line now and then."""
    while not over.wait(REMINDER_SECONDS):
        if going := [task.description + (f" {task.percentage:.0f}%" if task.total else "") for task in bars.tasks]:
            console.print(f"{time.strftime('%H:%M')} {', '.join(going)}")


@contextmanager
def busy(description: str) -> Iterator[Callable[[float, float | None], None]]:
    """A bar for the block. It pulses until the yielded function is told how much is done, and of how much."""
    bars = _bars.get()
    if bars is None:
        yield lambda done, total: None
        return
    task = bars.add_task(printable(description), total=None)
    try:
        yield lambda done, total: bars.update(task, completed=done, total=total)
    finally:
        bars.remove_task(task)


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    total = total or length_hint(items) or None
    with busy(description) as advance:
        for done, item in enumerate(items):
            advance(done, total)
            yield item


def printable(text: str) -> str:
    """Users' text must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "–" if value is None else printable(str(value))


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> Table:
    padding = (0, int(len(header) < MANY_COLUMNS))
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=padding, pad_edge=False, collapse_padding=True)
    for position, title in enumerate(header):
        numeric = any(re.match(r"-?\d", cell(row[position])) for row in rows)
        result.add_column(Text(title), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        result.add_row(*(Text(cell(value)) for value in row))
    return result
