"""The held-out queries that are ranked."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ckgc.arrays import Floats, Ids
from ckgc.data.answers import Answers
from ckgc.data.dataset import SPLITS, Dataset, HeldOut
from ckgc.data.facts import both_directions
from ckgc.evaluate.ranking import Ranker, Ranks
from ckgc.hashing import random_for


@dataclass(frozen=True)
class Targets:
    rows: Ids
    """[n, 3]: entity, directed relation, answer."""
    sessions: Ids
    weights: Floats
    """How many of its session's queries each sampled one stands for."""
    sizes: Ids
    """The number of entities after each session."""
    known: Answers
    """The filter."""

    def ranks(self, ranker: Ranker) -> Ranks:
        return ranker.ranks(self.rows, self.sessions, self.sizes, self.known)


def targets(data: Dataset, part: HeldOut, limits: Mapping[int, int | None]) -> Targets:
    """Both directions of the held-out facts of some sessions, each with its most queries.

    The sample depends on the data alone.
    """
    rows, owners, weights = [], [], []
    for session, max_queries in limits.items():
        queries = both_directions(data.held_out(part, session))
        total = len(queries)
        if max_queries is not None and total > max_queries:
            queries = queries[random_for("sample", part, session).permutation(total)[:max_queries]]
        rows.append(queries)
        owners.append(np.full(len(queries), session))
        weights.append(np.full(len(queries), total / max(len(queries), 1)))
    asked = np.concatenate(rows)
    known = Answers(data, SPLITS if part == "test" else SPLITS[:2], asked)
    sizes = np.array([session.entities for session in data.sessions])
    return Targets(asked, np.concatenate(owners), np.concatenate(weights), sizes, known)
