"""What the LM reranker adds: the retriever alone, the untrained LM, the trained LM, and the two fused."""

import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

from benchmarks.timing import show
from ckgc.assessment import all_sessions, assess
from ckgc.cli.options import Set, settings_from
from ckgc.context import Backbones, Context
from ckgc.data.dataset import HeldOut
from ckgc.data.load import load
from ckgc.data.settings import DataSettings
from ckgc.hardware import tune_process
from ckgc.pipeline import State, learn_session
from ckgc.presets import resolve
from ckgc.store import FolderStore

VARIANTS: dict[str, dict[str, Any]] = {
    "retriever": {"reranker.fusion": 0, "reranker.max_train_queries": 0},
    "trained LM": {"reranker.fusion": 1},
    "fused": {},
    "untrained LM": {"reranker.fusion": 1, "reranker.max_train_queries": 0},
}


def main(
    data: Annotated[str, typer.Argument()],
    sessions: int = 1,
    queries: int = 1000,
    validation: bool = False,
    pairs: Set = None,
) -> None:
    """`queries` are ranked per session: test queries, or with --validation those of validation, to choose
    settings on.
    """
    tune_process()
    dataset, backbones, rows = load(data, DataSettings()).first(sessions), Backbones(), []
    part: HeldOut = "valid" if validation else "test"
    with tempfile.TemporaryDirectory() as scratch:
        for name, variant in VARIANTS.items():
            values = {"reranker.name": "lora", "evaluation.max_queries": queries} | settings_from(pairs) | variant
            store, state = FolderStore.on_disk(Path(scratch)), State()
            context = Context(resolve("default", values), 0, store=store, backbones=backbones)
            for count in range(1, sessions + 1):
                state = learn_session(state, dataset.first(count), context)
            figures = assess(state, dataset, context, part, all_sessions(dataset, context), current=False)
            mrr, gain = ("{mean:.3f} ± {margin:.3f}".format(**figures[key]) for key in ("mrr", "gain"))
            spent = sum(context.seconds.values())
            rows.append([name, mrr, gain, state.adapters["fusion.json"], *figures["recall"].values(), spent])
    header = ["", "MRR, 95%", "over the retriever, paired", "LM's weight", "recall at k_ret", "at k_rerank", "seconds"]
    show(f"{data}, {figures['published']['queries']} {part} queries", header, rows)


if __name__ == "__main__":
    typer.run(main)
