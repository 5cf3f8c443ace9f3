"""All that the graph reranker knows of a candidate."""

import numpy as np
import torch
from torch import Tensor

from ckgc.arrays import Floats
from ckgc.data.dataset import Dataset
from ckgc.rerank.fusion import FLOOR
from ckgc.rerank.graph.rules import Rules
from ckgc.rerank.windows import Windows
from ckgc.retrieve.model import Model

SMALL = 0.01
"""Confidences and counts enter as log(1 + x / SMALL)."""
QUERIES_PER_PRODUCT = 128
USUAL_ANSWERS = 128


class Features:
    def __init__(self, data: Dataset, rules: Rules, model: Model) -> None:
        self.rules, self.model = rules, model
        graph = rules.graph
        degree = np.diff(graph.group_starts[graph.entity_groups])
        arrival = np.searchsorted([session.entities for session in data.sessions], np.arange(len(degree)), side="right")
        self.entities = torch.from_numpy(
            np.stack([np.log1p(degree), arrival / len(data.sessions)], 1, dtype=np.float32)
        )
        facts = np.bincount(graph.edge_relations, minlength=2 * len(data.relations)) + 1
        fan_out = np.log(facts / (np.diff(graph.relation_starts) + 1))
        backwards = fan_out[np.arange(len(facts)) ^ 1]
        self.relations = torch.from_numpy(np.stack([np.log(facts), fan_out, backwards], 1, dtype=np.float32))

    def of(self, windows: Windows, lm: Floats | None) -> Tensor:
        """[n, k, features]. The first is the retriever's margin."""
        queries, candidates = torch.from_numpy(windows.queries), torch.from_numpy(windows.candidates.clip(min=0))
        scores = torch.from_numpy(windows.scores)
        margin = (scores - scores[:, :1].clamp(min=-1e9)).clamp(min=FLOOR)
        backwards, standing = self._backwards(queries, candidates)
        columns = [
            margin,
            margin.log_softmax(1),
            scores.clamp(FLOOR, -FLOOR),
            torch.arange(1.0, scores.shape[1] + 1).log().expand_as(scores),
            (candidates == queries[:, :1]).float(),
            (backwards - backwards[:, :1]).clamp(FLOOR, -FLOOR),
            standing.clamp(min=FLOOR),
        ]
        if lm is not None:
            columns.append(torch.from_numpy(lm - lm[:, :1]))
        of_query = torch.cat([self.entities[queries[:, 0]], self.relations[queries[:, 1]]], 1)
        of_graph = torch.from_numpy(self.rules.features(windows.queries, windows.candidates)).div_(SMALL).add_(1).log_()
        of_query = of_query[:, None].expand(-1, scores.shape[1], -1)
        return torch.cat([torch.stack(columns, 2), self.entities[candidates], of_query, of_graph], 2)

    def _backwards(self, queries: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor]:
        """Ask each fact from the candidate's end: the query entity's score, and how it stands among the usual answers.

        For "who is a citizen of X?", that is how likely each person is to be one of X rather than of another country.
        """
        model, match = self.model, self.model.scorer.match
        scores, usual = torch.empty(2, *candidates.shape, device=model.device)
        queries, candidates = queries.to(model.device), candidates.to(model.device)
        for relation in queries[:, 1].unique().tolist():
            for rows in (queries[:, 1] == relation).nonzero()[:, 0].split(QUERIES_PER_PRODUCT):
                distinct, slots = candidates[rows].unique(return_inverse=True)
                vectors = model.vectors(torch.stack([distinct, torch.full_like(distinct, relation ^ 1)], 1))
                answers = torch.cat([queries[rows, 0], self._usual_answers(relation ^ 1)])
                grid = match.exact(vectors, model.candidates.index_select(0, answers))
                scores[rows] = grid.T[: len(rows)].gather(1, slots)
                usual[rows] = grid[:, len(rows) :].logsumexp(1)[slots]
        return scores.cpu(), (scores - torch.logaddexp(usual, scores)).cpu()

    def _usual_answers(self, relation: int) -> Tensor:
        graph = self.rules.graph
        groups = graph.by_relation[graph.relation_starts[relation ^ 1] : graph.relation_starts[(relation ^ 1) + 1]]
        largest = groups[np.argsort(graph.group_starts[groups] - graph.group_starts[groups + 1], kind="stable")]
        return torch.from_numpy(graph.group_entities[largest[:USUAL_ANSWERS]]).to(self.model.device, torch.long)
