"""Training a run, and using it: the Python API behind the commands."""

import logging
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ckgc import assessment, export, prediction
from ckgc.assessment import Figures, all_sessions, assess
from ckgc.context import Context
from ckgc.course import add_session, train_into
from ckgc.data.dataset import SPLITS, Dataset
from ckgc.data.load import Data, describe, extend, load
from ckgc.data.queries import Query
from ckgc.errors import UserError
from ckgc.hardware import default_device
from ckgc.pipeline import State, with_graph_reranker
from ckgc.presets import from_dotted, implied, resolve
from ckgc.run_folder import RunFolder
from ckgc.settings import Settings, flatten

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

CHANGEABLE_AFTER_TRAINING = (
    "evaluation.",
    "backbone.",
    "guidance.eta",
    "guidance.name_weight",
    *(f"reranker.{name}" for name in ("name", "k_", "fusion", "miss_behind_k_ret", "graph_")),
)


def train(
    data: Data,
    out: str | Path,
    *,
    preset: str = "default",
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    sessions: int | None = None,
    overwrite: bool = False,
) -> "Run":
    """Train one setting through all sessions of `data`, or the first `sessions`, into the folder `out`."""
    context = Context(resolve(preset, settings).for_device(default_device().type), seed)
    with RunFolder(Path(out).expanduser().resolve()).creating(overwrite) as draft:
        with context.timed("data"):
            dataset = load(data, context.settings.data)
        if sessions is not None and not 1 <= sessions <= len(dataset.sessions):
            raise UserError(f"--sessions is {sessions}, and the data has {len(dataset.sessions)}.")
        for note in dataset.notes:
            log.info(note)
        train_into(draft, dataset.first(sessions or len(dataset.sessions)), describe(data), context)
    return Run(out)


class Run:
    """A stored run. Its weights and facts are read when first needed."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self._folder = RunFolder(self.path)
        manifest = self._folder.manifest()
        self.settings: Settings = from_dotted(manifest["settings"])
        self.seed: int = manifest["seed"]
        self.metrics: Figures = self._folder.metrics()
        self._context = Context(self.settings, self.seed)

    @cached_property
    def _stored(self) -> tuple[State, Dataset]:
        self.metrics = self._folder.metrics()
        sessions = self.metrics["sessions"]
        return State.from_flat(self._folder.read_parts(sessions)), self._folder.read_data(sessions)

    def _reload(self) -> None:
        self.__dict__.pop("_stored", None)
        self.__dict__.pop("_predictor", None)
        self.metrics = self._folder.metrics()

    def _with(self, changes: Mapping[str, Any] | None, allowed: tuple[str, ...]) -> Context:
        changes = flatten(changes or {})
        stored = self.settings.dotted()
        if self.settings.reranker.name == "none":  # A new reranker gets the window that `train` would give it.
            changes = implied({"reranker.name": changes.get("reranker.name")}) | changes
        settings = from_dotted(stored | changes)
        for key in changes:
            if not key.startswith(allowed) and settings.dotted()[key] != stored[key]:
                raise UserError(f"{key} cannot be changed here, because the run was trained with it. Train a new run.")
        return Context(settings, self.seed, backbones=self._context.backbones)

    def update(self, data: Data, *, settings: Mapping[str, Any] | None = None) -> Figures:
        """Learn the new facts in `data` as the next session, and return the new metrics.

        `settings` may say how to read the file (`data.*`) and how to evaluate (`evaluation.*`).
        """
        context = self._with(settings, ("data.", "evaluation."))
        with self._folder.locked():
            self._reload()
            state, old = self._stored
            with context.timed("data"):
                grown = extend(old, data, context.settings.data)
            added = grown.sessions[len(old.sessions) :]
            if not any(len(session.facts(split)) for session in added for split in SPLITS):
                log.info("No new facts, so the run is unchanged.")
                return self.metrics | {"update": {"changed": False}}
            if len(added) > 1:
                raise UserError(
                    f"{data} has {len(added)} sessions. Add them one at a time, "
                    f"starting with {data}/{len(old.sessions)}."
                )
            for note in grown.notes:
                log.info(note)
            state, metrics = add_session(state, self.metrics["matrix"], grown, context)
            self._folder.commit(state.flat(), grown, metrics, stored_sessions=len(old.sessions))
        self._reload()
        return self.metrics

    def rollback(self) -> Figures:
        """Undo the last update."""
        with self._folder.locked():
            self._folder.roll_back(self._folder.metrics()["sessions"])
        self._reload()
        return self.metrics

    def evaluate(self, settings: Mapping[str, Any] | None = None) -> Figures:
        """Evaluate again on validation and test. The stored results stay as they are."""
        context = self._with(settings, CHANGEABLE_AFTER_TRAINING)
        state, data = self._stored
        if "lora" in context.settings.reranker.name and not state.adapters:
            raise UserError("This run has no adapters. Train one with --set reranker.name=lora.")
        if context.settings.reranker != self.settings.reranker:
            state = with_graph_reranker(state, data, context)
        limits = all_sessions(data, context)
        test, valid = (assess(state, data, context, part, limits) for part in ("test", "valid"))
        # Earlier rows came from the stored settings, and cannot be compared with a row from others.
        same = context.settings == self.settings
        earlier = [[value if same else None for value in row] for row in self.metrics["matrix"][:-1]]
        return assessment.document(test, valid, [*earlier, test["sessions"]], data, context, limits)

    @cached_property
    def _predictor(self) -> prediction.Predictor:
        return prediction.Predictor(*self._stored, self._context)

    def answers(
        self, queries: Iterable[Query], *, top: int = 10, session: int | None = None, explain: bool = False
    ) -> list[Figures]:
        """For each (head, relation, None) or (None, relation, tail): the query and its ranked answers."""
        return self._predictor.answer(list(queries), top, session, explain)

    def predict(
        self,
        *,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        queries: Iterable[Query] | None = None,
        top: int = 10,
        session: int | None = None,
        explain: bool = False,
    ) -> "pd.DataFrame":
        """`answers` as a frame with a row per answer, for one query or for `queries`."""
        import pandas as pd

        asked = [(head, relation, tail)] if queries is None else queries
        results = self.answers(asked, top=top, session=session, explain=explain)
        rows = (
            each["query"] | {"rank": rank} | answer
            for each in results
            for rank, answer in enumerate(each["answers"], 1)
        )
        return pd.DataFrame(
            rows, columns=["head", "relation", "tail", "rank", "id", "name", "score", *(["paths"] if explain else [])]
        )

    def export(self, out: str | Path, *, overwrite: bool = False) -> list[Path]:
        """Write the embeddings with their ids and names, and any adapters. Returns the files."""
        return export.write(*self._stored, Path(out).expanduser(), overwrite)
