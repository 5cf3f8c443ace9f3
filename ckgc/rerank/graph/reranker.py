"""Fitting the graph reranker on validation facts, and reranking and explaining with it."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ckgc.arrays import Floats, Ids
from ckgc.context import Context
from ckgc.data.dataset import Dataset
from ckgc.evaluate.targets import targets
from ckgc.hashing import seed_for
from ckgc.parts import Parts
from ckgc.rerank.graph import index, network
from ckgc.rerank.graph.features import Features
from ckgc.rerank.graph.network import Network
from ckgc.rerank.graph.rules import Rules
from ckgc.rerank.ranks import place
from ckgc.rerank.windows import Windows
from ckgc.retrieve.model import Model
from ckgc.terminal import track

if TYPE_CHECKING:
    from ckgc.rerank.lora.reranker import LoraReranker

log = logging.getLogger(__name__)

RULES_FILE, NETWORK_FILE = "rules.safetensors", "ranker.json"
STORED = ("starts", "kinds", "confidences")
FEWEST_QUERIES = 150
WINDOWS_PER_CHUNK = 2048
PATHS_SHOWN = 3


def learn(data: Dataset, context: Context, model: Model, lora: "LoraReranker | None") -> Parts:
    """Rules come from training facts. The network's labels are the `fit` half of the validation facts."""
    rules = Rules.learned(index.build(data))
    parts: Parts = {RULES_FILE: {name: torch.from_numpy(getattr(rules, name)) for name in STORED}}
    reranker = GraphReranker(data, context, Features(data, rules, model), lora, None)
    share = context.settings.reranker.graph_queries / max(sum(len(session.valid) for session in data.sessions), 1)
    labels = targets(
        data, "fit", {number: math.ceil(share * len(session.valid)) for number, session in enumerate(data.sessions)}
    )
    if len(labels.rows) >= FEWEST_QUERIES:
        placed = place(labels, data, context.ranker(model), reranker.retrieved, True, reranker.proposals).with_answer()
        if len(placed.slots) >= FEWEST_QUERIES:
            features = reranker.all_features(placed.windows)
            seed = seed_for(context.seed, len(data.sessions), "graph")
            if fitted := network.fit(features, placed, reranker.retrieved, 2 * len(data.relations), seed):
                return parts | {NETWORK_FILE: fitted.to_text()}
    log.info(
        "The validation facts are too few to show a gain from the graph reranker, so the retriever's order stands."
    )
    return parts


@dataclass(frozen=True)
class GraphReranker:
    data: Dataset
    context: Context
    features: Features
    lora: "LoraReranker | None"
    network: Network | None

    @classmethod
    def restored(
        cls, parts: Parts, data: Dataset, context: Context, model: Model, lora: "LoraReranker | None"
    ) -> "GraphReranker":
        rules = Rules(index.build(data), *(parts[RULES_FILE][name].numpy() for name in STORED))
        fitted = Network.from_text(parts[NETWORK_FILE]) if NETWORK_FILE in parts else None
        return cls(data, context, Features(data, rules, model), lora, fitted)

    @property
    def retrieved(self) -> int:
        return self.context.settings.reranker.k_rerank

    def proposals(self, queries: Ids) -> Ids:
        return self.features.rules.proposals(queries, self.context.settings.reranker.graph_candidates)

    def propose(self, queries: Ids) -> Ids | None:
        return self.proposals(queries) if self.network else None

    def described(self, windows: Windows) -> Iterator[tuple[slice, torch.Tensor]]:
        lm = self.lora.lm_scores(windows) if self.lora else None
        for start in track(range(0, len(windows), WINDOWS_PER_CHUNK), "Reranking"):
            rows = slice(start, start + WINDOWS_PER_CHUNK)
            yield rows, self.features.of(windows[rows], None if lm is None else lm[rows])

    def all_features(self, windows: Windows) -> torch.Tensor:
        """Filled chunk by chunk, since joining the chunks would need twice the memory."""
        features = torch.empty(0)
        for rows, chunk in self.described(windows):
            features.resize_(len(windows), *chunk.shape[1:])[rows] = chunk
        return features

    def rescore(self, windows: Windows) -> Floats:
        if self.network is None:
            return windows.scores
        scores = np.empty_like(windows.scores)
        for rows, features in self.described(windows):
            relations = torch.from_numpy(windows.queries[rows, 1])
            pieces = zip(features.split(network.BATCH), relations.split(network.BATCH), strict=True)
            scores[rows] = torch.cat([self.network(*piece) for piece in pieces]).numpy()
        return np.where(windows.candidates >= 0, scores, -np.inf)

    def explain(self, entity: int, relation: int, answers: list[int]) -> list[list[dict[str, Any]]]:
        """For each answer, its strongest paths in names. A confidence is how often such a path ends at an answer."""
        entities, relations = self.data.entities.names, self.data.relations.names

        def text(stops: list[int], steps: list[int]) -> str:
            arrows = (
                f" <-[{relations[step // 2]}]- " if step % 2 else f" -[{relations[step // 2]}]-> " for step in steps
            )
            return entities[stops[0]] + "".join(
                arrow + entities[stop] for arrow, stop in zip(arrows, stops[1:], strict=True)
            )

        found = self.features.rules.best_paths(entity, relation, answers, PATHS_SHOWN)
        return [[{"confidence": confidence, "text": text(*path)} for confidence, *path in paths] for paths in found]
