"""Every command, Python entry point, scorer, strategy and reranker, at several sizes.

Commands run in a new process each. The rest runs in this one, for one epoch, so its memory is a running peak.
"""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import typer

import ckgc
from benchmarks.timing import command, seconds, show
from ckgc.data.load import load
from ckgc.data.settings import DataSettings
from ckgc.data.splitting import write_sessions
from ckgc.hardware import default_device, peak_memory_mb, tune_process
from ckgc.retrieve.scorers import SCORERS
from ckgc.retrieve.strategies import BUILT_IN

BRIEF = {
    "retriever.epochs": 1,
    "retriever.sparse_boost": 1,
    "retriever.dim": 64,
    "retriever.negatives": 64,
    "evaluation.max_queries": 500,
}
QUERIES = 1500
LORA = {
    "reranker.name": "lora",
    "reranker.max_train_queries": 8,
    "reranker.k_rerank": 4,
    "reranker.fusion": 0.5,
    "evaluation.max_queries": 8,
}
SETS = [word for key, value in BRIEF.items() for word in ("--set", f"{key}={value}")]
TWO_TRIALS = ["--trials", 2, "--seeds", 0]


def measurements(entities: int, folder: Path) -> Iterator[tuple[str, tuple[float, int]]]:
    data = load(f"demo:entities={entities},facts={12 * entities},sessions=2,seed=7", DataSettings())
    write_sessions(data, folder / "data")
    queries = [(entity, "knows", None) for entity in data.entities.ids[:QUERIES]]
    (folder / "queries.txt").write_text("".join(f"{entity}\tknows\t?\n" for entity, _, _ in queries))
    run, sessions = folder / "run", folder / "data"
    commands = {
        "--help": ["--help"],
        "data list": ["data", "list"],
        "data inspect": ["data", "inspect", sessions],
        "data split": ["data", "split", sessions / "0/train.txt", "--out", folder / "split", "--by", "entity"],
        "train": ["train", sessions, "--out", run, "--sessions", 1, *SETS],
        "update": ["update", run, sessions / "1"],
        "evaluate": ["evaluate", run],
        "predict": ["predict", run, "--head", data.entities.names[0].upper(), "--relation", "knows"],
        "predict --queries": ["predict", run, "--queries", folder / "queries.txt"],
        "export": ["export", run, "--out", folder / "export"],
        "sweep": ["sweep", "retriever", "--data", sessions, "--out", folder / "sweep", *TWO_TRIALS, *SETS],
        "report": ["report", folder / "sweep", run, "--format", "html"],
    }
    for name, words in commands.items():
        yield f"ckgc {name}", command("-m", "ckgc", *words)

    def train(values: dict[str, Any], source: Any = sessions) -> None:
        ckgc.train(source, folder / "api", settings=BRIEF | values, overwrite=True)

    frame = partial(pd.read_csv, sep="\t", names=["head", "relation", "tail"])
    calls: dict[str, Callable[[], object]] = {
        "train, from a frame": partial(train, {}, frame(sessions / "0/train.txt")),
        "Run.update": lambda: ckgc.Run(folder / "api").update(frame(sessions / "1/train.txt")),
        "Run.evaluate": lambda: ckgc.Run(run).evaluate(),
        "Run.predict": lambda: ckgc.Run(run).predict(queries=queries),
        "Run.export": lambda: ckgc.Run(run).export(folder / "export", overwrite=True),
        "load_results": lambda: ckgc.load_results(folder / "sweep", run).metrics,
    }
    calls |= {f"scorer {name}": partial(train, {"retriever.scorer": name}) for name in SCORERS}
    calls |= {f"strategy {name}": partial(train, {"strategy.name": name}) for name in BUILT_IN}
    calls |= {"reranker graph": partial(train, {"reranker.name": "graph"}), "reranker lora": partial(train, LORA)}
    for name, call in calls.items():
        yield name, (seconds(call), peak_memory_mb(default_device()))


def main(entities: list[int] | None = None) -> None:
    """The default sizes are a small graph, one of FB_CKGE's size, and ten times that."""
    tune_process()
    sizes, rows = entities or [1_500, 15_000, 150_000], dict[str, list[float]]()
    for size in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            for name, figures in measurements(size, Path(scratch)):
                rows.setdefault(name, []).extend(figures)
    header = ["", *(title for size in sizes for title in (f"{size:,} entities, s", "MB")), "last step's growth"]
    show("Time and peak memory", header, [[name, *row, row[-2] / row[-min(4, len(row))]] for name, row in rows.items()])


if __name__ == "__main__":
    typer.run(main)
