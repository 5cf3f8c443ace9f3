"""How time and memory grow with the graph: ten times FB_CKGE, and a million entities with ten million facts."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import typer
from pyarrow import csv

from benchmarks.timing import command, seconds, show, timed
from ckgc.context import Context
from ckgc.data.columns import FACT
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


def learn(before: learner.Retriever, data: Dataset, values: dict[str, int]) -> tuple[learner.Retriever, float]:
    return timed(lambda: learner.learn(before, data, resolve("default", values), 0, default_device()))


def epochs() -> None:
    """One epoch at FB_CKGE's size, and at ten times that."""
    usual, tenfold = (learn(learner.Retriever(), generated(14_541 * n, 186_069 * n), ONE_EPOCH)[1] for n in (1, 10))
    show("One epoch", ["FB_CKGE's size, s", "ten times that, s", "ratio"], [[usual, tenfold, tenfold / usual]])


def loading(data: Dataset) -> None:
    facts = np.random.default_rng(0).permutation(data.sessions[0].train)
    vocabularies = (data.entities, data.relations, data.entities)
    table = pa.table([each.table["id"].take(ids) for each, ids in zip(vocabularies, facts.T, strict=True)], FACT)
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "facts.tsv")
        csv.write_csv(table, file, csv.WriteOptions(delimiter="\t", quoting_style="none"))
        measured = command("-m", "ckgc", "data", "inspect", file)
    show("ckgc data inspect", ["facts", "seconds", "peak MB"], [[len(table), *measured]])


def with_random_session(data: Dataset, facts: int) -> Dataset:
    entities, relations = len(data.entities), len(data.relations)
    drawn = distinct(np.random.default_rng(0).integers([entities, relations, entities], size=(facts, 3)))
    return replace(data, sessions=(*data.sessions, Session(drawn, no_facts(), no_facts(), entities, relations)))


def large(entities: int = 1_000_000, facts: int = 10_000_000, epochs: int = 1) -> None:
    """Load, train and rank a large graph, then add small sessions to it."""
    data, rows = generated(entities, facts), []

    def record(name: str, spent: float) -> None:
        rows.append([name, spent, peak_memory_mb(default_device())])

    loading(data)
    learned, spent = learn(learner.Retriever(), data, ONE_EPOCH | {"retriever.epochs": epochs})
    record(f"{epochs} epochs on {len(data.sessions[0].train):,} facts", spent)
    ranker = Context(resolve(), 0).ranker(Model(resolve().retriever, learned.weights))
    record("ranking 1,000 queries", seconds(lambda: targets(data, "test", {0: 1000}).ranks(ranker)))
    for count in (1_000, 10_000, 100_000):
        record(f"a whole session of {count:,} more", learn(learned, with_random_session(data, count), {})[1])
    show(f"{len(data.entities):,} entities", ["", "seconds", "peak MB so far"], rows)


if __name__ == "__main__":
    tune_process()
    app = typer.Typer()
    for benchmark in (epochs, large):
        app.command()(benchmark)
    app()
