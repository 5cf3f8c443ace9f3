"""Ranks after reranking. The window comes first in its new order, and the retriever's order stands behind it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ckgc.arrays import Flags, Floats, Ids, contained
from ckgc.data.answers import Answers
from ckgc.data.dataset import Dataset
from ckgc.data.facts import ENTITY_BITS, RELATION_BITS
from ckgc.errors import DivergedError
from ckgc.evaluate.ranking import Ranker, Ranks
from ckgc.evaluate.targets import Targets
from ckgc.rerank.windows import Reranker, Windows
from ckgc.settings import RerankerSettings


@dataclass(frozen=True)
class Placed:
    """Targets in their windows. Targets with the same query and session share one."""

    windows: Windows
    slots: Ids
    """[targets]: each one's window."""
    is_answer: Flags
    """[targets, k]."""
    rivals: Flags
    """[targets, k]: the candidates that the filter leaves."""

    def with_answer(self) -> "Placed":
        """Only the targets whose answer is in their window, and only their windows."""
        inside = self.is_answer.any(1)
        used, slots = np.unique(self.slots[inside], return_inverse=True)
        return Placed(self.windows[used], slots, self.is_answer[inside], self.rivals[inside])

    def ranks(self, scores: Floats) -> Floats:
        """Each answer's mean rank among its rivals, by `scores` [windows, k]."""
        mine = scores[self.slots]
        answer = np.where(self.is_answer, mine, -np.inf).max(1, keepdims=True, initial=-np.inf)
        return 1 + (self.rivals & (mine > answer)).sum(1) + (self.rivals & (mine == answer)).sum(1) / 2


def place(
    targets: Targets,
    data: Dataset,
    ranker: Ranker,
    count: int,
    current: bool,
    propose: Callable[[Ids], Ids | None] | None = None,
) -> Placed:
    """Retrieve each target's window, hiding training facts only: the filter comes afterwards."""
    # Ordered by session, then by relation, whose queries have most in common.
    keys = (targets.sessions << RELATION_BITS | targets.rows[:, 1]) << ENTITY_BITS | targets.rows[:, 0]
    _, first, slots = np.unique(keys, return_index=True, return_inverse=True)
    queries, sessions = targets.rows[first, :2], targets.sessions[first]
    hidden = Answers(data, ["train"], queries)
    proposed = propose(queries) if propose else None
    horizons = np.full(len(queries), len(data.sessions)) if current else sessions + 1
    found = []
    for horizon in np.unique(horizons):
        rows = horizons == horizon
        also = None if proposed is None else proposed[rows]
        found.append(ranker.best(queries[rows], count, int(targets.sizes[horizon - 1]), hidden, int(horizon), also))
    candidates, scores = (np.concatenate(side) for side in zip(*found, strict=True))

    owners, known = targets.known.of(queries, stop=horizons)
    keys = np.arange(len(queries))[:, None] << ENTITY_BITS | candidates.clip(min=0)
    rivals = (candidates >= 0) & ~contained(keys, np.sort(owners << ENTITY_BITS | known))
    return Placed(
        Windows(queries, sessions, candidates, scores), slots, candidates[slots] == targets.rows[:, 2:], rivals[slots]
    )


def rescored(reranker: Reranker, windows: Windows) -> Floats:
    scores = reranker.rescore(windows) if len(windows) else windows.scores
    if (np.isnan(scores) | (scores == np.inf)).any():
        raise DivergedError("The reranker gave a score that is not finite. Lower reranker.learning_rate.")
    return scores


def reranked_ranks(
    placed: Placed, reranker: Reranker, retriever_ranks: Floats, answer_scores: Floats
) -> tuple[Floats, Flags]:
    """Each target's final rank, and whether its answer was reranked.

    Only windows that hold an answer are rescored: no order of the others could change a rank.
    """
    # An answer behind the window is passed by the proposed candidates that the retriever put behind it.
    proposed = slice(reranker.retrieved, None)
    theirs, rivals = placed.windows.scores[:, proposed][placed.slots], placed.rivals[:, proposed]
    ranks = retriever_ranks + (rivals * (1 + np.sign(answer_scores[:, None] - theirs)) / 2).sum(1)

    inside, chosen = placed.is_answer.sum(1) > 0, placed.with_answer()
    scores = rescored(reranker, chosen.windows)
    moved = (chosen.is_answer & np.isfinite(scores)[chosen.slots]).any(1)
    inside[inside] = moved
    ranks[inside] = chosen.ranks(scores)[moved]
    return ranks, inside


def reranked(
    asked: Targets,
    retrieved: Ranks,
    data: Dataset,
    ranker: Ranker,
    reranker: Reranker,
    settings: RerankerSettings,
    current: bool,
) -> tuple[Floats, dict[str, float]]:
    """The final ranks in one protocol, and the recall at k_ret and k_rerank."""
    placed = place(asked, data, ranker, reranker.retrieved, current, reranker.propose)
    before = retrieved.current if current else retrieved.published
    ranks, in_window = reranked_ranks(placed, reranker, before, retrieved.answer_scores)
    if reranker.retrieved < settings.k_ret:
        placed = place(asked, data, ranker, settings.k_ret, current)
    recalled = in_window | placed.is_answer.any(1)
    recall = {
        size: float(np.average(found, weights=asked.weights))
        for size, found in (("k_ret", recalled), ("k_rerank", in_window))
    }
    return (np.where(recalled, ranks, np.inf) if settings.miss_behind_k_ret else ranks), recall
