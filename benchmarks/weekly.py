"""Fifty weekly updates: accuracy beside retraining on everything, and the time and disk that each takes."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import typer

import ckgc
from benchmarks.timing import show, timed
from ckgc.assessment import all_sessions, assess
from ckgc.cli.options import Set, settings_from
from ckgc.context import Context
from ckgc.data.dataset import Dataset
from ckgc.data.load import load
from ckgc.data.settings import DataSettings
from ckgc.data.splitting import write_sessions
from ckgc.hardware import tune_process
from ckgc.pipeline import State, learn_session
from ckgc.presets import resolve


def retrained(data: Dataset, values: dict[str, Any]) -> tuple[float, float]:
    """The test MRR of `retrain`, and the seconds that it trained."""
    context = Context(resolve("default", values | {"strategy.name": "retrain"}), 0)
    figures = assess(learn_session(State(), data, context), data, context, "test", all_sessions(data, context))
    return figures["current"]["mrr"], context.seconds["retriever"]


def main(data: str = "demo:entities=4000,facts=51000,sessions=51", pairs: Set = None) -> None:
    tune_process()
    dataset, values, rows = load(data, DataSettings()), settings_from(pairs), []
    with tempfile.TemporaryDirectory() as scratch:
        write_sessions(dataset, Path(scratch, "data"))
        run = ckgc.train(Path(scratch, "data"), Path(scratch, "run"), settings=values, sessions=1)
        for week in range(1, len(dataset.sessions)):
            metrics, spent = timed(partial(run.update, Path(scratch, "data", str(week))))
            if week == 1 or week % 10 == 0:
                disk = sum(file.stat().st_size for file in run.path.rglob("*.*")) / 1e6
                peer = retrained(dataset.first(week + 1), values)
                rows.append([week, metrics["test_current"]["mrr"], spent, disk, *peer])
    header = ["week", "update", "update, s", "run folder, MB", "retrain", "retrain, s"]
    show(f"{data}, test MRR in the current protocol", header, rows)


if __name__ == "__main__":
    typer.run(main)
