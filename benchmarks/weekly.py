"""Fifty weekly updates: accuracy beside retraining on everything, and the time and disk that each takes."""

import tempfile
from functools import partial
from pathlib import Path

import typer

import ckgc
from benchmarks.timing import seconds, show
from ckgc.assessment import all_sessions, assess
from ckgc.cli.options import Set, settings_from
from ckgc.context import Context
from ckgc.data.load import load
from ckgc.data.settings import DataSettings
from ckgc.data.splitting import write_sessions
from ckgc.hardware import tune_process
from ckgc.pipeline import State, learn_session
from ckgc.presets import resolve


def main(data: str = "demo:entities=4000,facts=51000,sessions=51", pairs: Set = None) -> None:
    tune_process()
    dataset, values, rows = load(data, DataSettings()), settings_from(pairs), []
    with tempfile.TemporaryDirectory() as scratch:
        write_sessions(dataset, Path(scratch, "data"))
        run = ckgc.train(Path(scratch, "data"), Path(scratch, "run"), settings=values, sessions=1)
        for week in range(1, len(dataset.sessions)):
            spent = seconds(partial(run.update, Path(scratch, "data", str(week))))
            if week == 1 or week % 10 == 0:
                so_far, context = (
                    dataset.first(week + 1),
                    Context(resolve("default", values | {"strategy.name": "retrain"}), 0),
                )
                retrained = assess(
                    learn_session(State(), so_far, context), so_far, context, "test", all_sessions(so_far, context)
                )
                disk = sum(file.stat().st_size for file in run.path.rglob("*.*")) / 1e6
                rows.append(
                    [
                        week,
                        run.metrics["test_current"]["mrr"],
                        retrained["current"]["mrr"],
                        spent,
                        context.seconds["retriever"],
                        disk,
                    ]
                )
    show(
        f"{data}, test MRR in the current protocol",
        ["week", "update", "retrain", "update, s", "retrain, s", "run folder, MB"],
        rows,
    )


if __name__ == "__main__":
    typer.run(main)
