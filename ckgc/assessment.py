"""Evaluating a state: the retriever's ranks, the reranked ones, and the figures made of them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ckgc.context import Context
from ckgc.data.dataset import Dataset, HeldOut
from ckgc.evaluate import metrics
from ckgc.evaluate.metrics import interval, summarise
from ckgc.evaluate.ranking import Floats, Ranks
from ckgc.evaluate.targets import Targets, targets
from ckgc.hardware import peak_memory_mb
from ckgc.parts import TENSORS, Parts
from ckgc.pipeline import State, model_of, reranker_of
from ckgc.rerank.ranks import place, reranked_ranks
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
            return {
                TENSORS: {name: torch.from_numpy(each.copy()) for name, each in asked.ranks(ranker)._asdict().items()}
            }

        family = retriever_family(context.settings, len(data.sessions) - 1)
        stored = context.store.fetch(family, ("ranks", context.seed, part, sorted(limits.items())), rank)
        retrieved = Ranks(**{name: each.numpy() for name, each in stored[TENSORS].items()})
        final = {"published": retrieved.published} | ({"current": retrieved.current} if current else {})
        figures: Figures = {}
        if reranker := reranker_of(state, data, context):
            settings = context.settings.reranker
            figures["retriever"] = {protocol: summarise(ranks, asked.weights) for protocol, ranks in final.items()}
            for protocol, before in final.items() if len(asked.rows) else ():
                placed = place(asked, data, ranker, reranker.retrieved, protocol == "current", reranker.propose)
                ranks, reranked = reranked_ranks(placed, reranker, before, retrieved.answer_scores)
                if protocol == "published" or settings.miss_behind_k_ret:
                    wide = (
                        placed
                        if reranker.retrieved == settings.k_ret
                        else place(asked, data, ranker, settings.k_ret, protocol == "current")
                    )
                    recalled = reranked | wide.is_answer.any(1)
                final[protocol] = np.where(recalled, ranks, np.inf) if settings.miss_behind_k_ret else ranks
                if protocol == "published":
                    shares = (float(np.average(each, weights=asked.weights)) for each in (recalled, reranked))
                    figures["recall"] = dict(zip(("k_ret", "k_rerank"), shares, strict=True))
                    figures["gain"] = interval(1 / final[protocol] - 1 / before, asked.weights)
        figures |= {protocol: summarise(ranks, asked.weights) for protocol, ranks in final.items()}
        return figures | _breakdown(final["published"], asked)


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
        weights = untrained(
            settings.retriever, before.retriever[f"weights{TENSORS}"], data, context.seed, context.device
        )
        asked = targets(data, "test", {len(data.sessions) - 1: settings.evaluation.max_queries})
        return summarise(asked.ranks(context.ranker(Model(settings.retriever, weights))).published, asked.weights)[
            "mrr"
        ]


def document(
    test: Figures, valid: Figures, matrix: metrics.Matrix, data: Dataset, context: Context, limits: Limits
) -> Figures:
    """The content of metrics.json."""
    settings = context.settings
    sampled_old = any(
        limit != settings.evaluation.max_queries
        and 2 * max(len(data.sessions[j].test), len(data.sessions[j].valid)) > (limit or 0)
        for j, limit in limits.items()
    )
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
            "max_queries_per_old_session": limits[0] if sampled_old else None,
            "miss_behind_k_ret": settings.reranker.name != "none" and settings.reranker.miss_behind_k_ret,
            "uses_old_facts": strategy_class(settings.strategy.name).uses_old_facts
            or "graph" in settings.reranker.name,
        },
        "notes": list(data.notes),
        "seconds": {phase: round(seconds, 3) for phase, seconds in context.seconds.items()},
        "peak_memory_mb": peak_memory_mb(context.device),
    }
