"""Taking a state through sessions, with the evaluation that fills the matrix after each."""

import logging

import numpy as np

from ckgc import assessment
from ckgc.assessment import Figures, Limits, all_sessions, assess
from ckgc.context import Context
from ckgc.data.dataset import SPLITS, Dataset
from ckgc.evaluate.metrics import Matrix, extended
from ckgc.pipeline import State, learn_session
from ckgc.run_folder import RunFolder
from ckgc.settings import Settings
from ckgc.terminal import busy

log = logging.getLogger(__name__)


def check_before_training(data: Dataset, settings: Settings, download: bool = True) -> None:
    """Refuse now what would otherwise fail after the retriever has trained."""
    if not settings.needs_backbone:
        return
    with busy("Checking the backbone"):
        from ckgc.backbone.download import fetch
        from ckgc.backbone.loading import read_config
        from ckgc.larks.guidance import check_can_guide

        config, _ = read_config(settings.backbone.model or "")
    if settings.guidance.name == "larks":
        check_can_guide(data, settings.guidance, config.num_hidden_layers)
        fetch(settings.guidance.embedder, download, "guidance.embedder")
    fetch(settings.backbone.model or "", download)


def train_into(folder: RunFolder | None, data: Dataset, source: str, context: Context) -> Figures:
    check_before_training(data, context.settings)
    state, metrics = _advance(State(), [], data, context, all_sessions(data, context))
    if folder:
        folder.write_manifest(context.settings, context.seed, source, data)
        folder.commit(state.flat(), data, metrics, stored_sessions=0)
    return metrics


def add_session(state: State, matrix: Matrix, data: Dataset, context: Context) -> tuple[State, Figures]:
    """Learn the data's last session. The old ones are evaluated before and after, on a sample of fixed total size."""
    check_before_training(data, context.settings)
    old, session = data.first(len(matrix)), data.sessions[-1]
    limits = _limits(data, context, max(context.settings.evaluation.update_queries // len(matrix), 1))
    sample = {number: limits[number] for number in range(len(matrix))}
    before = assess(state, old, context, "test", sample, current=False)["published"]
    state, metrics = _advance(state, matrix, data, context, limits)
    sizes = [len(data.held_out("test", number)) for number in sample]
    after = float(np.average([mrr or 0 for mrr in metrics["matrix"][-1][:-1]], weights=sizes)) if any(sizes) else None
    update = {
        "changed": True,
        "facts": {split: len(session.facts(split)) for split in SPLITS},
        "new_entities": len(data.entities) - len(old.entities),
        "old_sessions": {"before": before["mrr"], "after": after, "queries": before["queries"]},
    }
    return state, metrics | {"update": update}


def _limits(data: Dataset, context: Context, per_old_session: int) -> Limits:
    limits = dict(all_sessions(data, context))
    for number, session in enumerate(data.sessions[:-1]):
        if 2 * max(len(session.test), len(session.valid)) > per_old_session:
            limits[number] = min(limits[number] or per_old_session, per_old_session)
    return limits


def _advance(state: State, matrix: Matrix, data: Dataset, context: Context, limits: Limits) -> tuple[State, Figures]:
    """Learn and evaluate the sessions that the matrix does not have yet."""
    for session in range(len(matrix), len(data.sessions)):
        so_far, their_limits = data.first(session + 1), {number: limits[number] for number in range(session + 1)}
        untrained = assessment.forward_transfer(state, so_far, context) if session else None
        state = learn_session(state, so_far, context)
        test = assess(state, so_far, context, "test", their_limits, current=so_far is data)
        matrix = extended(matrix, untrained, test["sessions"])
        mrr = test["published"]["mrr"]
        log.info("Session %d learned%s.", session, "" if mrr is None else f": test MRR so far {mrr:.4f}")
    valid = assess(state, data, context, "valid", limits)
    return state, assessment.document(test, valid, matrix, data, context, limits)
