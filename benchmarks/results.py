"""Rewrites the tables of docs/results.md, or only those named. Runs that FOLDER already holds are used again."""

import json
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import getitem
from pathlib import Path
from statistics import mean
from typing import Annotated, Any

import typer

from ckgc import load_results
from ckgc.assessment import Figures, all_sessions, assess
from ckgc.context import Context
from ckgc.data.load import load
from ckgc.hardware import tune_process
from ckgc.pipeline import State, learn_session
from ckgc.presets import resolve
from ckgc.report.cells import Cell, Table, mean_cell
from ckgc.report.formats import markdown_table
from ckgc.report.tables import tables

PAGE = Path(__file__).parents[1] / "docs" / "results.md"
SIX = ["ENTITY", "RELATION", "FACT", "HYBRID", "FB_CKGE", "WN_CKGE"]
STATIC = ["FB15k-237", "WN18RR"]
UNTUNED = ["UMLS", "Wiki27K", "GraphEqual", "GraphHigher", "GraphLower", "PS-CKGE-3_1_1", "PS-CKGE-4_1"]
PROTOCOLS = {"published protocol": "test", "current protocol": "test_current"}

SAMPLE = "--set evaluation.max_queries=4000"
NARROW = f"--set retriever.dim=128 --set retriever.negatives=256 {SAMPLE}"
NARROW_DISTANCE = f"--set retriever.dim=128 {SAMPLE}"
BRIEF_LARKS = "--seeds 0,1 --set retriever.dim=128 --set guidance.rank=8 --set guidance.facts=1"
SMALL_LM = (
    "--data demo:sessions=2 --seeds 0 --set retriever.dim=128 --set reranker.max_train_queries=48 "
    "--set reranker.batch_size=4 --set reranker.negatives=3 --set reranker.gradient_batches=2 "
    "--set reranker.learning_rate=1e-3 --set reranker.prompt=compact"
)


@dataclass(frozen=True)
class Runs:
    folder: Path

    def _ckgc(self, words: str) -> bytes:
        command = [sys.executable, "-m", "ckgc", *shlex.split(words)]
        return subprocess.run(command, cwd=self.folder, stdout=subprocess.PIPE, check=True).stdout

    def made(self, name: str, words: str) -> Path:
        if not (self.folder / name).exists():
            self._ckgc(f"{words} --out {name}")
        return self.folder / name

    def trained(self, name: str, options: str) -> Figures:
        return json.loads((self.made(name, f"train {options}") / "metrics.json").read_bytes())

    def of_preset(self, preset: str, data: str, seed: int = 0) -> Figures:
        return self.trained(f"{preset}/{data}-{seed}", f"{data} --preset {preset} --seed {seed}")

    def evaluated(self, run: str, options: str) -> Figures:
        return self._kept(f"{run}-evaluated", lambda: self._ckgc(f"evaluate {run} {options} --json"))

    def with_graph(self, data: str) -> Figures:
        self.of_preset("default", data)
        return self.evaluated(f"default/{data}-0", "--set reranker.name=graph")

    def retrained(self, data: str) -> Figures:
        return self._kept(f"retrain-{data}", lambda: json.dumps(retrain_last_session(data)).encode())

    def _kept(self, name: str, compute: Callable[[], bytes]) -> Figures:
        file = self.folder / f"{name}.json"
        if not file.exists():
            file.write_bytes(compute())
        return json.loads(file.read_bytes())


def retrain_last_session(source: str) -> Figures:
    """`retrain` starts each session afresh, so its final figures need no epochs in the earlier ones."""
    context = Context(resolve("default", {"strategy.name": "retrain"}), 0)
    idle = Context(resolve("default", {"strategy.name": "retrain", "retriever.epochs": 0}), 0)
    data, state = load(source, context.settings.data), State()
    for count in range(1, len(data.sessions)):
        state = learn_session(state, data.first(count), idle)
    figures = assess(learn_session(state, data, context), data, context, "test", all_sessions(data, context))
    return {"test": figures["published"], "test_current": figures["current"]}


def figure(seeds: Sequence[float]) -> Cell:
    return mean_cell(dict(enumerate(seeds)), digits=3)


def by_data(names: list[str], seeds_of: Callable[[str], Iterable[Figures]], keys: dict[str, str] = PROTOCOLS) -> Table:
    """One row for each of metrics.json's `keys`. The six continual benchmarks get their mean."""

    def value(figures: Figures, path: str) -> float:
        entry: Any = reduce(getitem, path.split("/"), figures)
        return entry["mrr"] if isinstance(entry, dict) else entry

    rows = []
    for label, key in keys.items():
        row = [[value(figures, key) for figures in seeds_of(name)] for name in names]
        row += [[mean(seed) for seed in zip(*row, strict=True)]] if names == SIX else []
        rows.append([Cell(label), *map(figure, row)])
    return Table("", ["", *names, "mean"][: len(rows[0])], rows)


def default(runs: Runs) -> Table:
    return by_data(
        SIX, lambda data: map(partial(runs.of_preset, "default", data), range(3)), PROTOCOLS | {"BWT": "bwt"}
    )


def accurate(runs: Runs) -> Table:
    return by_data(SIX, lambda data: [runs.of_preset("accurate", data)])


def graph(runs: Runs) -> Table:
    return by_data(SIX, lambda data: [runs.with_graph(data)])


def retrain(runs: Runs) -> Table:
    return by_data(["FB_CKGE", "WN_CKGE"], lambda data: [runs.retrained(data)])


def static(runs: Runs) -> Table:
    return by_data(STATIC, lambda data: [runs.of_preset("accurate", data)], {"accurate": "test"})


def static_graph(runs: Runs) -> Table:
    keys = {"default": "retriever/test", "with the graph reranker": "test"}
    return by_data(STATIC, lambda data: [runs.with_graph(data)], keys)


def untuned(runs: Runs) -> Table:
    return by_data(UNTUNED, lambda data: [runs.trained(f"untuned/{data}", f"{data} {SAMPLE}")])


def transe(runs: Runs) -> Table:
    def seeds_of(strategy: str) -> list[Figures]:
        return [runs.trained(f"transe/{strategy}", f"ENTITY --preset transe-200 --set strategy.name={strategy}")]

    return by_data(["finetune", "lkge", "incde"], seeds_of, {"ENTITY": "test"})


def paper_paal(runs: Runs) -> Table:
    return by_data(["RELATION", "PS-CKGE-3_1_1"], lambda data: [runs.of_preset("paper-paal", data)], {"ours": "test"})


GUIDED = {
    "TransE, FB15k-237N": f"FB15k-237N --set retriever.scorer=transe {NARROW_DISTANCE}",
    "RotatE, FB15k-237N": f"FB15k-237N --set retriever.scorer=rotate {NARROW_DISTANCE}",
    "TransE, Wiki27K": f"Wiki27K --set retriever.scorer=transe {NARROW_DISTANCE}",
    "RotatE, Wiki27K": f"Wiki27K --set retriever.scorer=rotate {NARROW_DISTANCE}",
    "lkge, ENTITY": f"ENTITY --set strategy.name=lkge {NARROW}",
    "default, WN_CKGE": f"WN_CKGE {SAMPLE}",
}


def larks_row(runs: Runs, label: str) -> list[Cell]:
    name = "larks-" + label.replace(", ", "-")
    results = [
        runs.trained(f"{name}-{each}", f"{GUIDED[label]} --set guidance.name={each}") for each in ("none", "larks")
    ]
    results.insert(1, runs.evaluated(f"{name}-larks", "--set guidance.name_weight=0"))
    mrrs = [figures["test"]["mrr"] for figures in results]
    return [Cell(label), *(figure([mrr]) for mrr in mrrs), Cell(f"{mrrs[2] / mrrs[0] - 1:+.1%}", is_figure=True)]


def larks(runs: Runs) -> Table:
    header = ["", "Unguided", "The paper's method", "With the name scorer", "Gain"]
    return Table("", header, [larks_row(runs, label) for label in GUIDED])


def from_sweep(space: str, options: str, title: str, runs: Runs) -> Table:
    """The table of the sweep's report whose title starts so. Where each protocol has one, they stand side by side."""
    results = load_results(runs.made(space, f"sweep {space} {options}"))
    first, *others = (table for table in tables(results) if table.title.startswith(title))
    if not others:
        return first
    rows = [[*row, *beside[1:]] for row, beside in zip(first.rows, others[0].rows, strict=True)]
    return Table("", ["", *PROTOCOLS], rows)


SWEEPS = {
    "baselines": (f"--seeds 0 {NARROW}", "Test MRR"),
    "paal-ablations": (NARROW, "Ablations"),
    "paal-noise": (f"--seeds 0 {NARROW}", "Test MRR, published"),
    "lora-ablations": (f"{SMALL_LM} --set reranker.k_rerank=8 --set evaluation.max_queries=60", "Ablations"),
    "lora-sizes": (f"{SMALL_LM} --set reranker.fusion=0.3 --set evaluation.max_queries=15", "Leaderboard"),
    "larks-ablations": (BRIEF_LARKS, "Test MRR, published"),
    "larks-layers": (BRIEF_LARKS, "Leaderboard"),
}
TABLES: dict[str, Callable[[Runs], Table]] = {
    table.__name__.replace("_", "-"): table
    for table in (default, accurate, graph, retrain, static, static_graph, untuned, transe, paper_paal, larks)
} | {space: partial(from_sweep, space, *how) for space, how in SWEEPS.items()}


def main(folder: Path, names: Annotated[list[str] | None, typer.Argument(help=", ".join(TABLES))] = None) -> None:
    tune_process()
    folder.mkdir(parents=True, exist_ok=True)
    for name in names or TABLES:
        table = markdown_table(TABLES[name](Runs(folder)))
        before, after = re.split(rf"<!-- {name} -->\n\n(?:\|.*\n)*", PAGE.read_text("utf-8"))
        PAGE.write_text(f"{before}<!-- {name} -->\n\n{table}{after}", "utf-8")


if __name__ == "__main__":
    typer.run(main)
