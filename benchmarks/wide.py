"""Every command, Python entry point, scorer, strategy and reranker, at several sizes.

Training is cut to one narrow epoch, so that what surrounds it shows. Each figure comes from a process of its own:
a command's includes its start, and a Python call's comes after ckgc and PyTorch are imported.
"""

import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import typer

from benchmarks.timing import command, seconds, show
from ckgc import Run, load_results, train
from ckgc.data.load import load
from ckgc.data.settings import DataSettings
from ckgc.data.splitting import write_sessions
from ckgc.hardware import default_device, peak_memory_mb, tune_process
from ckgc.retrieve.scorers import SCORERS
from ckgc.retrieve.strategies import BUILT_IN

Measured = tuple[float, int]
"""Seconds, and peak memory in MB."""

BRIEF = {
    "retriever.epochs": 1,
    "retriever.sparse_boost": 1,
    "retriever.dim": 64,
    "retriever.negatives": 64,
    "evaluation.max_queries": 500,
}
SETS = [word for key, value in BRIEF.items() for word in ("--set", f"{key}={value}")]
LORA = {"reranker.max_train_queries": 4, "reranker.k_rerank": 4, "reranker.fusion": 0.5, "evaluation.max_queries": 8}
METHODS = {
    **{f"scorer {name}": {"retriever.scorer": name} for name in SCORERS},
    **{f"strategy {name}": {"strategy.name": name} for name in BUILT_IN if name != "paal"},
    "reranker graph": {"reranker.name": "graph"},
    "reranker lora": {"reranker.name": "lora"} | LORA,
    "guidance larks": {"guidance.name": "larks", "guidance.rank": 8, "guidance.facts": 1},
}
SIZES = [1_500, 15_000, 150_000]
"""A small graph, one of FB_CKGE's size, and ten times that."""
QUERIES = 1500
ENTITIES_PER_SESSION = 500
"""In the folder of many sessions, whose number so grows with the graph."""


def write_inputs(entities: int, folder: Path) -> None:
    for name, sessions in (("many", entities // ENTITIES_PER_SESSION), ("data", 2)):
        data = load(f"demo:entities={entities},facts={12 * entities},sessions={sessions},seed=7", DataSettings())
        write_sessions(data, folder / name)
    (folder / "queries.txt").write_text("".join(f"{entity}\tknows\t?\n" for entity in data.entities.ids[:QUERIES]))


def commands(folder: Path) -> dict[str, list[object]]:
    run, data = folder / "run", folder / "data"
    sweep = ["sweep", "retriever", "--data", data, "--trials", 2, "--seeds", 0, *SETS]
    return {
        "--help": ["--help"],
        "data list": ["data", "list"],
        "data inspect": ["data", "inspect", data],
        "data inspect, many sessions": ["data", "inspect", folder / "many"],
        "data split": ["data", "split", data / "0/train.txt", "--out", folder / "split", "--by", "entity"],
        "train": ["train", data, "--out", run, "--sessions", 1, *SETS],
        "update": ["update", run, data / "1"],
        "evaluate": ["evaluate", run],
        "predict": ["predict", run, "--head", "E1", "--relation", "Lives In"],
        "predict --queries": ["predict", run, "--queries", folder / "queries.txt"],
        "export": ["export", run, "--out", folder / "export"],
        "sweep --dry-run": [*sweep, "--dry-run"],
        "sweep": [*sweep, "--out", folder / "sweep"],
        "report": ["report", folder / "sweep", run, "--format", "html"],
    }


def calls(folder: Path) -> dict[str, Callable[[], object]]:
    def trained(values: dict[str, Any], data: Any = folder / "data") -> None:
        train(data, folder / "api", settings=BRIEF | values, overwrite=True)

    def table(name: str) -> pd.DataFrame:
        return pd.read_csv(folder / name, sep="\t", names=["head", "relation", "tail"])

    return {
        "train, from a frame": lambda: trained({}, table("data/0/train.txt")),
        "Run.update": lambda: Run(folder / "api").update(table("data/1/train.txt")),
        "Run.rollback": lambda: Run(folder / "api").rollback(),
        "Run.evaluate": lambda: Run(folder / "run").evaluate(),
        "Run.predict": lambda: Run(folder / "run").predict(queries=table("queries.txt").itertuples(index=False)),
        "Run.export": lambda: Run(folder / "run").export(folder / "export", overwrite=True),
        "load_results": lambda: load_results(folder / "sweep", folder / "run").metrics,
    } | {name: partial(trained, values) for name, values in METHODS.items()}


def measure_call(folder: Path, name: str) -> Measured:
    tune_process()
    return seconds(calls(folder)[name]), peak_memory_mb(default_device())


def measurements(entities: int, folder: Path) -> Iterator[tuple[str, Measured]]:
    write_inputs(entities, folder)
    for name, words in commands(folder).items():
        yield f"ckgc {name}", command("-m", "ckgc", *words)
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload(["ckgc.run", "ckgc.report.results", "ckgc.data.splitting"])
    with ProcessPoolExecutor(1, forks, max_tasks_per_child=1) as pool:
        for name in calls(folder):
            yield name, pool.submit(measure_call, folder, name).result()


def main(entities: Annotated[list[int] | None, typer.Argument(help=f"By default {SIZES}.")] = None) -> None:
    entities = entities or SIZES
    rows = dict[str, list[float]]()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CKGC_CACHE"] = scratch  # so that LarKS has to elicit
        for size in entities:
            for name, figures in measurements(size, Path(scratch, str(size))):
                typer.echo(f"{size:,} entities, {name}: {figures[0]:.2f} s", err=True)
                rows.setdefault(name, []).extend(figures)
    header = ["", *(title for size in entities for title in (f"{size:,} entities, s", "MB")), "last step's growth"]
    show("Time and peak memory", header, [[name, *row, row[-2] / row[-min(4, len(row))]] for name, row in rows.items()])


if __name__ == "__main__":
    typer.run(main)
