"""Which kinds of path lead to each relation's answers, and what they say about a query's candidates."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch

from ckgc.arrays import Floats, Ids
from ckgc.hashing import random_for
from ckgc.rerank.graph import kernels
from ckgc.rerank.graph.index import Graph
from ckgc.terminal import track

Item = TypeVar("Item")

WALKS = 60_000
"""Shared evenly among the directed relations, when rules are learned."""
FEWEST_WALKS = 50
QUERIES_PER_JOB = 512


def _in_threads(work: Callable[[Item], Any], items: Sequence[Item]) -> list[Any]:
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(track(pool.map(work, items), "Walking the graph", len(items)))


@dataclass(frozen=True)
class Rules:
    graph: Graph
    starts: Ids
    """[directed relations + 1], into the two below."""
    kinds: Ids
    confidences: Floats

    @classmethod
    def learned(cls, graph: Graph) -> "Rules":
        sizes = np.diff(graph.relation_starts)
        # The most walks per relation with which the total stays within WALKS.
        ordered = np.sort(sizes)
        shares = (WALKS - np.cumsum(ordered) + ordered) // np.arange(len(sizes), 0, -1)
        most = max(int(shares.max()), FEWEST_WALKS)

        def learn(relation: int) -> tuple[Ids, Floats]:
            groups = graph.by_relation[graph.relation_starts[relation] : graph.relation_starts[relation + 1]]
            return kernels.learn_rules(graph, relation, random_for("rules", relation).permutation(groups)[:most])

        kinds, confidences = zip(*_in_threads(learn, range(len(sizes))), strict=True)
        return cls(graph, np.cumsum([0, *map(len, kinds)]), np.concatenate(kinds), np.concatenate(confidences))

    def proposals(self, queries: Ids, count: int) -> Ids:
        """[n, count]: the candidates with the most evidence; −1 where there are fewer."""
        return self._by_relation(kernels.propose, np.full((len(queries), count), -1), queries)

    def features(self, queries: Ids, candidates: Ids) -> Floats:
        return self._by_relation(
            kernels.describe, np.zeros((*candidates.shape, kernels.FEATURES), np.float32), queries, candidates
        )

    def best_paths(
        self, entity: int, relation: int, answers: list[int], count: int
    ) -> list[list[tuple[float, list[int], list[int]]]]:
        """For each answer, its most confident paths of different kinds: (confidence, entities, directed relations)."""
        paths = np.empty((kernels.MAX_PATHS, kernels.COLUMNS), np.int64)
        values = np.zeros(kernels.MAX_PATHS, np.float32)
        found = kernels.walk(self.graph, entity, paths)
        kernels.confidences_of(paths, found, *self._of(relation), values)
        results = []
        for answer in answers:
            reaching = np.flatnonzero((paths[:found, kernels.ENTITY] == answer) & (values[:found] > 0))
            reaching = reaching[np.unique(paths[reaching, kernels.KIND], return_index=True)[1]]
            strongest = reaching[np.argsort(-values[reaching])][:count]
            results.append([(float(values[path]), *self._steps(paths, path)) for path in strongest])
        return results

    def _steps(self, paths: Ids, path: int) -> tuple[list[int], list[int]]:
        if not path:
            return [int(paths[0, kernels.ENTITY])], []
        entities, relations = self._steps(paths, paths[path, kernels.PARENT])
        last_step = int(paths[path, kernels.KIND]) % len(self.starts) - 1
        return [*entities, int(paths[path, kernels.ENTITY])], [*relations, last_step]

    def _of(self, relation: int) -> tuple[Ids, Floats]:
        span = slice(self.starts[relation], self.starts[relation + 1])
        return self.kinds[span], self.confidences[span]

    def _by_relation(self, kernel: Callable[..., None], out: np.ndarray, queries: Ids, *more: Ids) -> Any:
        order = np.argsort(queries[:, 1], kind="stable")
        cuts = np.union1d(
            np.flatnonzero(np.diff(queries[order, 1])) + 1, np.arange(QUERIES_PER_JOB, len(order), QUERIES_PER_JOB)
        )

        def work(rows: Ids) -> None:
            relation, part = int(queries[rows[0], 1]), out[rows]
            kernel(self.graph, relation, *self._of(relation), queries[rows, 0], *(each[rows] for each in more), part)
            out[rows] = part

        _in_threads(work, np.split(order, cuts) if out.size else [])
        return out
