"""A sweep beside a plain Tune script that calls the same training: a fresh trial per setting and seed."""

import tempfile
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import typer
from ray import tune

from benchmarks.timing import seconds, show, timed
from ckgc import journal, run_sweep
from ckgc.assessment import all_sessions, assess
from ckgc.cli.options import Set, settings_from
from ckgc.context import Context
from ckgc.data.load import load
from ckgc.folder import Folder
from ckgc.hardware import tune_process
from ckgc.pipeline import State, learn_session
from ckgc.presets import from_dotted
from ckgc.sweep.connection import connected
from ckgc.sweep.display import quiet_tune


def plain_trial(config: dict[str, Any], source: str, trials: list[journal.Trial]) -> None:
    """It validates only once, at the end, since it has nothing to prune."""
    tune_process(1)
    context = Context(from_dotted(trials[config["trial"]].settings), config["seed"])
    data, state = load(source, context.settings.data), State()
    for count in range(1, len(data.sessions) + 1):
        state = learn_session(state, data.first(count), context)
    mrr = assess(state, data, context, "valid", all_sessions(data, context), current=False)["published"]["mrr"]
    tune.report({"mrr": mrr, "work": sum(context.seconds.values())})


def main(
    space: Annotated[str, typer.Argument()] = "retriever",
    data: str = "FB_CKGE",
    trials: int = 16,
    seeds: int = 3,
    pairs: Set = None,
) -> None:
    with tempfile.TemporaryDirectory() as scratch, connected():
        out = Path(scratch, "ours")
        ours = seconds(
            lambda: run_sweep(
                space, data=data, out=out, trials=trials, seeds=list(range(seeds)), settings=settings_from(pairs)
            )
        )
        ran = journal.read_all(Folder.at(out))
        tuner = tune.Tuner(
            tune.with_parameters(plain_trial, source=data, trials=ran),
            param_space={
                "trial": tune.grid_search(list(range(len(ran)))),
                "seed": tune.grid_search(list(range(seeds))),
            },
            run_config=tune.RunConfig(storage_path=scratch, verbose=0),
        )
        with quiet_tune():
            exhaustive, plain = timed(lambda: tuner.fit().get_dataframe())

    steps = pd.DataFrame(
        [
            step | {"session": number, "seconds": sum(row["seconds"] for row in step["seeds"])}
            for trial in ran
            for number, step in enumerate(trial.steps)
        ]
    )
    # Without pruning, every trial would have run each later session at the mean cost of those that did.
    unpruned = (steps.groupby("session").seconds.mean() * len(ran)).sum()
    sharing, pruning = exhaustive.work.sum() / unpruned, unpruned / steps.seconds.sum()
    by_trial, winner = exhaustive.groupby("config/trial").mrr.agg(["mean", "std"]), journal.ranked(ran)[0].number
    best = by_trial["mean"].idxmax()
    busy = steps.groupby("pid").ended.max() - steps.groupby("pid").started.min()
    rows = [
        ["plain Tune, s", plain],
        ["ckgc sweep, with testing its winner, s", ours],
        ["ratio", plain / ours],
        ["of which sharing", sharing],
        ["of which pruning", pruning],
        ["of which actor reuse, less our testing and idle time", plain / ours / sharing / pruning],
        ["Ray, bookkeeping and waiting, % of the actors' time", 100 * (1 - steps.seconds.sum() / busy.sum())],
        [
            "our winner's gap to the exhaustive one, in its standard deviations",
            (by_trial["mean"][best] - by_trial["mean"][winner]) / by_trial["std"][best],
        ],
    ]
    show(f"{space} on {data}: {len(ran)} settings × {seeds} seeds", ["", ""], rows)


if __name__ == "__main__":
    typer.run(main)
