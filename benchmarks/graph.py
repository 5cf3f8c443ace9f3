"""The graph reranker's rules and features on graphs that stress them."""

import numpy as np
import pandas as pd
import typer

from benchmarks.timing import seconds, show, timed
from ckgc.data.dataset import Dataset
from ckgc.data.facts import both_directions
from ckgc.data.load import load
from ckgc.data.settings import DataSettings
from ckgc.hardware import default_device, peak_memory_mb, tune_process
from ckgc.rerank.graph import index
from ckgc.rerank.graph.rules import Rules

QUERIES, CANDIDATES = 10_000, 120


def random_graph(entities: int, relations: int, facts: int, hub_edges: int = 0) -> Dataset:
    """Degrees are skewed, as in real graphs."""
    random = np.random.default_rng(0)
    rows = (random.random((facts, 3)) ** 2 * [entities, relations, entities]).astype(int)
    hub = np.stack([np.arange(hub_edges), np.zeros(hub_edges, int), np.zeros(hub_edges, int)], 1)
    return load(
        pd.DataFrame(np.concatenate([rows, hub]), columns=["head", "relation", "tail"]), DataSettings(holdout=0)
    )


def measure(name: str, data: Dataset) -> list[object]:
    rules, learning = timed(lambda: Rules.learned(index.build(data)))
    random = np.random.default_rng(0)
    rows = random.permutation(both_directions(data.sessions[0].train))[:QUERIES]
    candidates = random.choice(rows[:, 2], (len(rows), CANDIDATES))
    rate = len(rows) / seconds(lambda: (rules.proposals(rows, 20), rules.features(rows, candidates)))
    return [name, len(rules.kinds), learning, rate, peak_memory_mb(default_device())]


def main() -> None:
    tune_process()
    measure("compiling", random_graph(100, 5, 500))
    shapes = {
        "FB_CKGE's size": (14_541, 237, 186_069),
        "2,000 relations": (14_541, 2000, 186_069),
        "a hub with 100,000 edges": (100_000, 237, 186_069, 100_000),
        "ten times FB_CKGE": (145_410, 237, 1_860_690),
    }
    rows = [measure(name, random_graph(*shape)) for name, shape in shapes.items()]
    show("Walking the graph", ["graph", "rules", "learning them, s", "queries/s", "peak MB so far"], rows)


if __name__ == "__main__":
    typer.run(main)
