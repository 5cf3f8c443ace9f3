"""Evaluating a state: the retriever's ranks, the reranked ones, and the figures made of them."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

from ckgc.arrays import Floats
from ckgc.context import Context
from ckgc.data.dataset import Dataset, HeldOut
from ckgc.evaluate import metrics
from ckgc.evaluate.metrics import interval, summarise
from ckgc.evaluate.ranking import Ranks
from ckgc.evaluate.targets import Targets, targets
from ckgc.hardware import peak_memory_mb
from ckgc.parts import TENSORS, Parts
from ckgc.pipeline import State, model_of, reranker_of
from ckgc.rerank.ranks import reranked
from ckgc.retrieve.learner import untrained
from ckgc.retrieve.model import Model
from ckgc.retrieve.strategies import strategy_class
from ckgc.store import retriever_family

Limits = Mapping[int, int | None]
"""For each session, the most queries to rank."""
Figures = dict[str, Any]


def all_sessions(data: Dataset, context: Context) -> Limits:
    return dict.fromkeys(range(len(data.sessions)), context.settings.evaluation.max_queries)


def assess(
    state: State, data: Dataset, context: Context, part: HeldOut, limits: Limits, current: bool = True
) -> Figures:
    """One split's figures. Leaving the current protocol out saves a reranker half of its work."""
    with context.timed("evaluation"):
        asked = targets(data, part, limits)
        ranker = context.ranker(model_of(state.retriever, context))

        def rank() -> Parts:
            return {TENSORS: {name: torch.tensor(each) for name, each in asked.ranks(ranker)._asdict().items()}}

        family = retriever_family(context.settings, len(data.sessions) - 1)
        stored = context.store.fetch(family, ("ranks", context.seed, part, sorted(limits.items())), rank)
        retrieved = Ranks(**{name: each.numpy() for name, each in stored[TENSORS].items()})
        ranks = {"published": retrieved.published} | ({"current": retrieved.current} if current else {})
        figures: Figures = {}
        if reranker := reranker_of(state, data, context):
            figures["retriever"] = {protocol: summarise(each, asked.weights) for protocol, each in ranks.items()}
        if reranker and len(asked.rows):
            rerank = partial(reranked, asked, retrieved, data, ranker, reranker, context.settings.reranker)
            ranks["published"], figures["recall"] = rerank(current=False)
            figures["gain"] = interval(1 / ranks["published"] - 1 / retrieved.published, asked.weights)
            if current:
                ranks["current"], _ = rerank(current=True)
        figures |= {protocol: summarise(each, asked.weights) for protocol, each in ranks.items()}
        return figures | _breakdown(ranks["published"], asked)


def _breakdown(ranks: Floats, asked: Targets) -> Figures:
    def of(chosen: np.ndarray) -> metrics.Metrics:
        return summarise(ranks[chosen], asked.weights[chosen])

    later = asked.sessions > 0
    has_new = asked.rows[:, ::2].max(1, initial=0) >= asked.sizes[asked.sessions - 1]
    return {
        "sessions": [of(asked.sessions == session)["mrr"] for session in range(len(asked.sizes))],
        "entities": {"old": of(later & ~has_new), "new": of(later & has_new)},
        "mrr": interval(1 / ranks, asked.weights),
    }


def forward_transfer(before: State, data: Dataset, context: Context) -> float | None:
    """The retriever's test MRR on the data's last session before training on it."""
    with context.timed("evaluation"):
        settings = context.settings
        weights = untrained(settings.retriever, before.weights, data, context.seed, context.device)
        asked = targets(data, "test", {len(data.sessions) - 1: settings.evaluation.max_queries})
        ranks = asked.ranks(context.ranker(Model(settings.retriever, weights)))
        return summarise(ranks.published, asked.weights)["mrr"]


def document(
    test: Figures, valid: Figures, matrix: metrics.Matrix, data: Dataset, context: Context, limits: Limits
) -> Figures:
    """The content of metrics.json."""
    settings = context.settings
    old_sample = next((limit for limit in limits.values() if limit != settings.evaluation.max_queries), None)
    keeps_facts = strategy_class(settings.strategy.name).uses_old_facts or "graph" in settings.reranker.name
    result = {
        "test": test["published"],
        "valid": valid["published"],
        "test_current": test["current"],
        "valid_current": valid["current"],
    }
    if "retriever" in test:
        ours = test["retriever"]
        result["retriever"] = {
            "test": ours["published"],
            "valid": valid["retriever"]["published"],
            "test_current": ours["current"],
        }
        result |= {"recall": test.get("recall"), "reranker_gain": test.get("gain")}
    return result | {
        "test_mrr_interval": test["mrr"],
        "entities": test["entities"],
        "matrix": matrix,
        "fwt": metrics.forward_transfer(matrix),
        "bwt": metrics.backward_transfer(matrix),
        "rtf": metrics.resistance_to_forgetting(matrix),
        "sessions": len(data.sessions),
        "protocol": {
            "candidates": "the entities of sessions 0..j for a query of session j; in *_current, all entities",
            "filter": (
                "all facts of sessions 0..j; in *_current, of all sessions; validation filters without test facts"
            ),
            "ties": "mean rank",
            "validation": "half of the validation facts; the other half serves early stopping and fitted weights",
            "max_queries": settings.evaluation.max_queries,
            "max_queries_per_old_session": old_sample,
            "miss_behind_k_ret": settings.reranker.name != "none" and settings.reranker.miss_behind_k_ret,
            "uses_old_facts": keeps_facts,
        },
        "notes": list(data.notes),
        "seconds": {phase: round(seconds, 3) for phase, seconds in context.seconds.items()},
        "peak_memory_mb": peak_memory_mb(context.device),
    }
