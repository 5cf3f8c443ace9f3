"""How time and memory grow with the graph: ten times FB_CKGE, and a million entities with ten million facts."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import typer
from pyarrow import csv

from benchmarks.timing import command, seconds, show
from ckgc.context import Context
from ckgc.data.dataset import Dataset, Session
from ckgc.data.facts import distinct, no_facts
from ckgc.data.load import load
from ckgc.data.settings import DataSettings
from ckgc.evaluate.targets import targets
from ckgc.hardware import default_device, peak_memory_mb, tune_process
from ckgc.presets import resolve
from ckgc.retrieve import learner
from ckgc.retrieve.model import Model

ONE_EPOCH = {"retriever.epochs": 1, "retriever.sparse_boost": 1}


def generated(entities: int, facts: int) -> Dataset:
    return load(f"demo:entities={entities},facts={facts},sessions=1", DataSettings(holdout=0.001))


def epochs() -> None:
    """One epoch at FB_CKGE's size, and at ten times that."""
    times = [
        seconds(
            partial(
                learner.learn,
                learner.Retriever(),
                generated(14_541 * size, 186_069 * size),
                resolve("default", ONE_EPOCH),
                0,
                default_device(),
            )
        )
        for size in (1, 10)
    ]
    show("One epoch", ["FB_CKGE's size, s", "ten times that, s", "ratio"], [[*times, times[1] / times[0]]])


def loading(data: Dataset) -> None:
    facts, ids = np.random.default_rng(0).permutation(data.sessions[0].train), data.entities.table["id"]
    table = pa.table(
        {
            "head": ids.take(facts[:, 0]),
            "relation": data.relations.table["id"].take(facts[:, 1]),
            "tail": ids.take(facts[:, 2]),
        }
    )
    with tempfile.TemporaryDirectory() as scratch:
        csv.write_csv(table, Path(scratch, "facts.tsv"), csv.WriteOptions(delimiter="\t", quoting_style="none"))
        show(
            "ckgc data inspect",
            ["facts", "seconds", "peak MB"],
            [[len(table), *command("-m", "ckgc", "data", "inspect", Path(scratch, "facts.tsv"))]],
        )


def large(entities: int = 1_000_000, facts: int = 10_000_000, epochs: int = 1) -> None:
    """Load, train and rank a large graph, then add small sessions to it."""
    data = generated(entities, facts)
    loading(data)
    settings, device, rows = resolve("default", ONE_EPOCH | {"retriever.epochs": epochs}), default_device(), []
    learned: list[learner.Retriever] = []
    spent = seconds(lambda: learned.append(learner.learn(learner.Retriever(), data, settings, 0, device)))
    rows.append([f"{epochs} epochs on {len(data.sessions[0].train):,} facts", spent, peak_memory_mb(device)])
    ranker = Context(settings, 0).ranker(Model(settings.retriever, learned[0].weights))
    rows.append(
        [
            "ranking 1,000 queries",
            seconds(lambda: targets(data, "test", {0: 1000}).ranks(ranker)),
            peak_memory_mb(device),
        ]
    )
    for count in (1_000, 10_000, 100_000):
        facts = distinct(
            np.random.default_rng(0).integers(
                [len(data.entities), len(data.relations), len(data.entities)], size=(count, 3)
            )
        )
        grown = replace(
            data,
            sessions=(*data.sessions, Session(facts, no_facts(), no_facts(), len(data.entities), len(data.relations))),
        )
        whole = resolve()
        rows.append(
            [
                f"a whole session of {count:,} more",
                seconds(partial(learner.learn, learned[0], grown, whole, 0, device)),
                peak_memory_mb(device),
            ]
        )
    show(f"{len(data.entities):,} entities", ["", "seconds", "peak MB so far"], rows)


if __name__ == "__main__":
    tune_process()
    app = typer.Typer()
    for benchmark in (epochs, large):
        app.command()(benchmark)
    app()
