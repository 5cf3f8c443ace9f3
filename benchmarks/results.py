"""Makes docs/results.md: runs whatever its folder does not hold yet, and writes the page from what is there."""

import json
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import typer

from ckgc import load_results
from ckgc.report.formats import markdown_table
from ckgc.report.tables import Cell, Table, tables

PAGE = Path(__file__).parents[1] / "docs" / "results.md"
SIX = ["ENTITY", "RELATION", "FACT", "HYBRID", "FB_CKGE", "WN_CKGE"]
STATIC = ["FB15k-237", "WN18RR"]
UNTUNED = ["UMLS", "Wiki27K", "GraphEqual", "GraphHigher", "GraphLower", "PS-CKGE-3_1_1", "PS-CKGE-4_1"]
SAMPLE = "--set evaluation.max_queries=4000"
NARROW = f"--set retriever.dim=128 --set retriever.negatives=256 {SAMPLE}"
GRAPH = "--set reranker.name=graph --set reranker.k_rerank=100"

# Test MRR as printed in the papers. The first three rows are from Liu et al., AAAI 2024 (IncDE).
PUBLISHED = {
    "finetune": {"ENTITY": 0.165, "RELATION": 0.093, "FACT": 0.172, "HYBRID": 0.135},
    "lkge": {"ENTITY": 0.234, "RELATION": 0.192, "FACT": 0.210, "HYBRID": 0.207},
    "incde": {"ENTITY": 0.253, "RELATION": 0.199, "FACT": 0.216, "HYBRID": 0.224},
    "PAAL": {"RELATION": 0.235, "PS-CKGE-3_1_1": 0.254},
    "Schema-/Session-LoRA, ChatGLM3-6B": {"FB_CKGE": 0.244, "WN_CKGE": 0.173, "FB15k-237": 0.421, "WN18RR": 0.560},
}


def jobs() -> Iterator[tuple[str, str]]:
    """Each result's path in the folder, and the ckgc command that makes it."""
    for data in SIX:
        yield from ((f"default/{data}-{seed}", f"train {data} --seed {seed}") for seed in range(3))
    yield from ((f"accurate/{data}-0", f"train {data} --preset accurate") for data in SIX + STATIC)
    yield from ((f"graph/{data}.json", f"evaluate default/{data}-0 {GRAPH}") for data in SIX)
    yield from ((f"graph/{data}.json", f"evaluate accurate/{data}-0 {GRAPH}") for data in STATIC)
    yield from ((f"untuned/{data}", f"train {data} {SAMPLE}") for data in UNTUNED)
    for name in ("finetune", "lkge", "incde"):
        yield f"transe/{name}", f"train ENTITY --preset transe-200 --set strategy.name={name}"
    yield from ((f"paal/{data}", f"train {data} --preset paper-paal") for data in PUBLISHED["PAAL"])
    yield "baselines", f"sweep baselines --seeds 0 {NARROW}"
    yield "paal-ablations", f"sweep paal-ablations {NARROW}"
    yield "paal-noise", f"sweep paal-noise --seeds 0 {NARROW}"


def run_missing(folder: Path) -> None:
    for path, words in jobs():
        if not (folder / path).exists():
            is_file = path.endswith(".json")
            command = [sys.executable, "-m", "ckgc", *shlex.split(words), *(["--json"] if is_file else ["--out", path])]
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            printed = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout
            if is_file:
                (folder / path).write_bytes(printed)


def table(header: list[str], rows: list[list[Any]]) -> str:
    def cell(value: Any) -> Cell:
        if isinstance(value, str):
            return Cell(value)
        values = [] if value is None else value if isinstance(value, list) else [value]
        spread = f" ± {stdev(values):.3f}" if len(values) > 1 else ""
        return Cell(f"{mean(values):.3f}{spread}" if values else "–", is_figure=True)

    return markdown_table(Table("", header, [list(map(cell, row)) for row in rows]))


def page(folder: Path) -> str:
    def figures(pattern: str, key: str = "test") -> list[float]:
        files = (path if path.is_file() else path / "metrics.json" for path in sorted(folder.glob(pattern)))
        values = (json.loads(file.read_text())[key] for file in files)
        return [value["mrr"] if isinstance(value, dict) else value for value in values]

    def ours(label: str, pattern: str, key: str) -> list[Any]:
        row = [figures(pattern.format(data), key) for data in SIX]
        return [label, *row, mean(map(mean, row)) if all(row) else None]

    def from_sweep(name: str, title: str) -> str:
        return markdown_table(
            next(each for each in tables(load_results(folder / name)) if each.title.startswith(title))
        )

    methods = {"default": "default/{}-*", "accurate": "accurate/{}-*", "default + graph †": "graph/{}.json"}
    published = [[f"published: {name}", *map(row.get, SIX), None] for name, row in PUBLISHED.items()]
    lora = PUBLISHED["Schema-/Session-LoRA, ChatGLM3-6B"]
    static = [
        ["accurate", *(figures(f"accurate/{data}-0") for data in STATIC)],
        ["accurate + graph", *(figures(f"graph/{data}.json") for data in STATIC)],
        ["published: Schema-/Session-LoRA", *map(lora.get, STATIC)],
    ]
    reproduced = [
        [name, "ENTITY", figures(f"transe/{name}"), PUBLISHED[name]["ENTITY"]] for name in ("finetune", "lkge", "incde")
    ]
    reproduced += [["paper-paal", data, figures(f"paal/{data}"), value] for data, value in PUBLISHED["PAAL"].items()]
    header = ["", *SIX, "mean"]
    filled = {
        "published": table(header, [ours(*method, "test") for method in methods.items()] + published),
        "current": table(header, [ours(*method, "test_current") for method in methods.items()]),
        "bwt": table(header, [ours("default", methods["default"], "bwt")]),
        "static": table(["", *STATIC], static),
        "untuned": table(
            ["", *UNTUNED],
            [
                [name, *(figures(f"untuned/{data}", key) for data in UNTUNED)]
                for name, key in (("published protocol", "test"), ("current protocol", "test_current"))
            ],
        ),
        "reproduced": table(["", "data", "ours", "published"], reproduced),
        "baselines": from_sweep("baselines", "Test MRR, published"),
        "ablations": from_sweep("paal-ablations", "Ablations"),
        "noise": from_sweep("paal-noise", "Test MRR, published"),
    }
    return (
        Path(__file__)
        .with_suffix(".md")
        .read_text("utf-8")
        .format_map({name: text.rstrip() for name, text in filled.items()})
    )


def main(folder: Path, run: bool = True) -> None:
    if run:
        run_missing(folder)
    PAGE.write_text(page(folder), "utf-8")


if __name__ == "__main__":
    typer.run(main)
