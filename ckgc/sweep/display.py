"""A sweep in the terminal: its live table and its leaderboard."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from functools import partial
from typing import TYPE_CHECKING

from rich.live import Live
from rich.table import Table

from ckgc import journal, terminal
from ckgc.evaluate.metrics import Metrics
from ckgc.journal import Trial

if TYPE_CHECKING:
    from ckgc.sweep.referee import Referee

log = logging.getLogger(__name__)

ROWS = 16
SYMBOLS = {"beta": "β", "lambda_h": "λ_h", "tau_sch": "τ_sch", "lambda_ewc": "λ_ewc"}
"""With these, six parameters fit 80 columns."""


def spread(figure: Metrics) -> str:
    mean = terminal.cell(figure["mean"])
    return mean if figure["n"] in (0, 1) else f"{mean} ± {figure['std']:.4f}"


def leaderboard(trials: list[Trial], running_first: bool = False) -> Table:
    started = journal.standings([trial for trial in trials if trial.status != "waiting"])
    order = sorted(started, key=lambda trial: (running_first and trial.is_over, trial.data))
    shown = [trial for place, trial in enumerate(order) if place < ROWS or trial.tests]
    labels = [name for name in ("data", "variant") if len({getattr(trial, name) for trial in trials}) > 1]

    def row(trial: Trial) -> dict[str, object]:
        values = {key: f"{value:.4g}" if isinstance(value, float) else value for key, value in trial.values.items()}
        progress = {"status": trial.status, "sessions": len(trial.steps), "valid MRR": spread(trial.valid())}
        # A single winner's test figure has a line of its own.
        test = {"test MRR": spread(trial.over_seeds("test")["mrr"])} if labels and not running_first else {}
        return {"trial": trial.number} | {name: getattr(trial, name) for name in labels} | values | progress | test

    names = (key.rpartition(".")[2] for trial in trials[:1] for key in row(trial))
    header = [SYMBOLS.get(name, name) for name in names]
    table = terminal.table(header, [list(row(trial).values()) for trial in shown])
    table.caption, table.caption_justify = journal.tally(trials), "left"
    return table


@contextmanager
def live(referee: "Referee") -> Iterator[None]:
    """A table that updates itself in a terminal, and a line per result in a log."""

    def report(trial: Trial) -> None:
        if trial.error:
            log.info("Trial %d failed: %s", trial.number, trial.error)
        elif not terminal.console.is_terminal:
            session, mrr = len(trial.steps) - 1, spread(trial.valid())
            log.info("Trial %d, session %d: valid MRR %s, %s", trial.number, session, mrr, trial.status)
        first = trial.steps[0] if trial.number == 0 and len(trial.steps) == 1 else None
        if first and first["gpus"] and first["device"] == "cpu":
            log.warning("The trials hold a GPU that PyTorch cannot use, and run on the CPU.")

    referee.on_change = report
    table = partial(leaderboard, referee.trials, running_first=True)
    redrawn = Live(console=terminal.console, transient=True, get_renderable=table)
    with terminal.busy("Sweeping"), redrawn if terminal.console.is_terminal else nullcontext():
        yield


@contextmanager
def quiet_tune() -> Iterator[None]:
    """Tune's own messages repeat ours, and advise a `Tuner.restore` that does not apply."""
    loggers = [logging.getLogger(name) for name in ("ray.tune", "ray.train", "ray.air")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
