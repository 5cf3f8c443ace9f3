"""All that the graph reranker knows of a candidate."""

import numpy as np
import torch
from torch import Tensor

from ckgc.data.dataset import Dataset
from ckgc.evaluate.ranking import Floats
from ckgc.rerank.fusion import FLOOR
from ckgc.rerank.graph.rules import Rules
from ckgc.rerank.windows import Windows
from ckgc.retrieve.model import Model

SMALL = 0.01
"""Confidences and counts enter as log(1 + x / SMALL)."""
QUERIES_PER_GATHER = 16
"""Their candidates' rows stay in the cache."""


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
        self.lengths = model.weights["entity"].norm(dim=1).clamp(min=1e-9)

    def of(self, windows: Windows, lm: Floats | None) -> Tensor:
        """[n, k, features]. The first is the retriever's margin."""
        queries, candidates = torch.from_numpy(windows.queries), torch.from_numpy(windows.candidates.clip(min=0))
        scores = torch.from_numpy(windows.scores)
        margin = (scores - scores[:, :1].clamp(min=-1e9)).clamp(min=FLOOR)
        backwards, likeness = (each.cpu() for each in self._from_embeddings(queries, candidates))
        columns = [
            margin,
            margin.log_softmax(1),
            scores.clamp(FLOOR, -FLOOR),
            torch.arange(1.0, scores.shape[1] + 1).log().expand_as(scores),
            (candidates == queries[:, :1]).float(),
            backwards - backwards[:, :1],
            likeness,
        ]
        if lm is not None:
            columns.append(torch.from_numpy(lm - lm[:, :1]))
        of_query = torch.cat([self.entities[queries[:, 0]], self.relations[queries[:, 1]]], 1)
        of_graph = torch.from_numpy(self.rules.features(windows.queries, windows.candidates)).div_(SMALL).add_(1).log_()
        return torch.cat(
            [
                torch.stack(columns, 2),
                self.entities[candidates],
                of_query[:, None].expand(-1, scores.shape[1], -1),
                of_graph,
            ],
            2,
        )

    def _from_embeddings(self, queries: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor]:
        """The fact's score when asked from the candidate's end, and the candidate's cosine with the query entity.

        The score is taken to first order in the candidate's row, which is exact for ComplEx and DistMult,
        and makes both a product of that row with one vector per query.
        """
        model, table = self.model, self.model.weights["entity"]
        queries, candidates = queries.to(model.device), candidates.to(model.device)
        asking, first = table[queries[:, 0]], table[candidates[:, 0]].requires_grad_()
        with torch.enable_grad():
            vectors = model.scorer.query(first, model.weights["relation"][queries[:, 1] ^ 1], model.weights)
            (slope,) = torch.autograd.grad(model.scorer.match.pairs(vectors, model.scorer.prepare(asking)).sum(), first)
        probes = torch.stack([slope, asking / self.lengths[queries[:, :1]]], 1)
        products = torch.cat(
            [
                some @ table.index_select(0, ids.flatten()).unflatten(0, ids.shape).mT
                for some, ids in zip(
                    probes.split(QUERIES_PER_GATHER), candidates.split(QUERIES_PER_GATHER), strict=True
                )
            ]
        )
        return products[:, 0], products[:, 1] / self.lengths[candidates]
