"""Answering queries that are given by id or by name."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ckgc.arrays import Floats, Ids
from ckgc.context import Context
from ckgc.data.answers import Answers
from ckgc.data.dataset import Dataset
from ckgc.data.lookup import Lookup
from ckgc.data.queries import Query
from ckgc.errors import UserError
from ckgc.pipeline import State, model_of, reranker_of
from ckgc.rerank.ranks import rescored
from ckgc.rerank.windows import Windows


class QueryError(UserError):
    def __init__(self, index: int, cause: str) -> None:
        super().__init__(cause)
        self.index = index


class Predictor:
    def __init__(self, state: State, data: Dataset, context: Context) -> None:
        self.data = data
        self.ranker = context.ranker(model_of(state.retriever, context))
        self.reranker = reranker_of(state, data, context)
        self.entities, self.relations = Lookup(data.entities, "entity"), Lookup(data.relations, "relation")

    def answer(self, queries: Sequence[Query], top: int, session: int | None, explain: bool) -> list[dict[str, Any]]:
        last = len(self.data.sessions) - 1
        if top < 1:
            raise UserError(f"--top is {top}, and must be at least 1.")
        if session is not None and not 0 <= session <= last:
            raise UserError(f"--session is {session}, and the run has the sessions 0 to {last}.")
        explainer = getattr(self.reranker, "explain", None) if explain else None
        if explain and not explainer:
            raise UserError("--explain needs a run that was trained with --set reranker.name=graph.")
        if not queries:
            return []
        numbered = np.array([self._numbered(index, query) for index, query in enumerate(queries)])
        distinct, slots = np.unique(numbered, axis=0, return_inverse=True)
        found, scores = self._ranked(distinct, min(top, len(self.data.entities)), last if session is None else session)

        ids, names = self.data.entities.ids, self.data.entities.names
        results = []
        for (entity, directed), row, values in zip(
            numbered.tolist(), found[slots].tolist(), scores[slots].tolist(), strict=True
        ):
            head, tail = ("?", ids[entity]) if directed % 2 else (ids[entity], "?")
            answers = [
                {"id": ids[each], "name": names[each], "score": score}
                for each, score in zip(row, values, strict=True)
                if each >= 0
            ]
            if explainer:
                for answer, paths in zip(answers, explainer(entity, directed, row), strict=False):
                    answer["paths"] = paths
            query = {"head": head, "relation": self.data.relations.ids[directed // 2], "tail": tail}
            results.append({"query": query, "answers": answers})
        return results

    def _numbered(self, index: int, query: Query) -> tuple[int, int]:
        head, relation, tail = (None if part is None or part == "?" else str(part) for part in query)
        try:
            if relation is None or (head is None) == (tail is None):
                raise UserError("A query needs a relation, and either a head or a tail.")
            return self.entities.find(head or tail or ""), 2 * self.relations.find(relation) + (head is None)
        except UserError as error:
            raise QueryError(index, str(error)) from None

    def _ranked(self, queries: Ids, top: int, session: int) -> tuple[Ids, Floats]:
        hidden, entities = Answers(self.data, ["train"], queries), len(self.data.entities)
        if self.reranker is None:
            return self.ranker.best(queries, top, entities, hidden)
        window = self.ranker.best(
            queries, self.reranker.retrieved, entities, hidden, also=self.reranker.propose(queries)
        )
        scores = rescored(self.reranker, Windows(queries, np.full(len(queries), session), *window))
        moved = np.where(np.isfinite(scores), window[0], -1)

        # Behind the window the retriever's order stands, with its scores shifted to lie below the window's.
        rest, rest_scores = self.ranker.best(queries, top, entities, hidden)
        rows = np.arange(len(queries))[:, None] * entities
        behind = (rest >= 0) & ~np.isin(rows + rest, (rows + moved)[moved >= 0])
        floor = np.where(moved >= 0, scores, np.inf).min(1, keepdims=True, initial=1e6)
        ceiling = np.where(behind, rest_scores, -np.inf).max(1, keepdims=True, initial=-1e6)
        rest_scores = np.where(behind, rest_scores - (ceiling - floor).clip(min=0), -np.inf)
        found, scores = np.hstack([moved, np.where(behind, rest, -1)]), np.hstack([scores, rest_scores])
        order = np.argsort(-scores, axis=1, kind="stable")[:, :top]
        return np.take_along_axis(found, order, 1), np.take_along_axis(scores, order, 1)
