"""Algorithms A1 and A4: a session of the adapters, and session-aware reranking with them."""

import json
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from ckgc.arrays import Floats, Ids
from ckgc.context import Context
from ckgc.data.dataset import Dataset
from ckgc.evaluate.ranking import Ranker
from ckgc.evaluate.targets import targets
from ckgc.hashing import seed_for
from ckgc.parts import TENSORS, Parts
from ckgc.rerank import fusion
from ckgc.rerank.lora import schema
from ckgc.rerank.lora.adapters import SCHEMA, SESSION, Layers
from ckgc.rerank.lora.examples import training_examples
from ckgc.rerank.lora.judge import Judge
from ckgc.rerank.lora.prompts import Prompts
from ckgc.rerank.lora.training import AdapterTrainer
from ckgc.rerank.ranks import place
from ckgc.rerank.windows import Windows
from ckgc.retrieve.model import Model
from ckgc.store import adapter_family

SCHEMA_FILE, HISTORY_FILE = "schema.safetensors", "history.safetensors"
LOG_FILE, FUSION_FILE = "log.json", "fusion.json"


def learn(before: Parts, data: Dataset, context: Context, model: Model, model_for: Callable[[Dataset], Model]) -> Parts:
    """Train the data's last session, and fit its fusion weight. Earlier Session-LoRAs pass through untouched."""
    settings, session = context.settings.reranker, len(data.sessions) - 1
    old = before.get(SCHEMA_FILE, {})
    basis, own_rank = schema.updated_basis(old.get("basis"), data.sessions[-1].train, settings)
    log = json.loads(before.get(LOG_FILE, "[]"))
    ranks = [own_rank, basis.shape[1]]

    def train() -> Parts:
        old_typical = old[f"typical.{session - 1}"].numpy() if session else np.empty((0, 2), np.int64)
        typical = schema.typical_entities(data.sessions[-1].train, old_typical, len(data.relations))
        examples = training_examples(data, context, model, model_for)
        layers, start = Layers(context.backbone, settings), {}
        if settings.schema_adapter:
            start[SCHEMA] = layers.schema(basis, layers.restored(before, SCHEMA) if session else None, old.get("basis"))
        if settings.session_adapter:
            start[SESSION] = layers.new_session(context.seed)
        with layers.attached(start) as live:
            judge = Judge(context.backbone, Prompts(data, settings, typical))
            trainer = AdapterTrainer(judge, live, settings, *examples, seed_for(context.seed, session, "adapters"))
            history = trainer.train(before.get(HISTORY_FILE, {}))
        entry = {"ranks": ranks, "queries": len(examples[0]), "losses": trainer.losses}
        trained: Parts = {
            SCHEMA_FILE: old | {"basis": basis, f"typical.{session}": torch.from_numpy(typical)},
            HISTORY_FILE: history,
            LOG_FILE: json.dumps([*log, entry]),
        }
        for name, factors in live.items():
            trained |= layers.stored(_folder(name, session), factors)
        return trained

    key = ("adapters", context.seed, [entry["ranks"] for entry in log] + [ranks])
    parts = before | context.store.fetch(adapter_family(context.settings), key, train)
    weight = settings.fusion or 0.0
    if settings.fusion is None and "graph" not in settings.name:  # The graph reranker weighs the LM's score itself.
        weight = LoraReranker(parts, data, context).fitted_weight(context.ranker(model), session)
    return parts | {FUSION_FILE: json.dumps([*json.loads(before.get(FUSION_FILE, "[]")), weight])}


def _folder(adapter: str, session: int) -> str:
    return SCHEMA if adapter == SCHEMA else f"{SESSION}-{session}"


@dataclass(frozen=True)
class LoraReranker:
    parts: Parts
    data: Dataset
    context: Context

    @property
    def retrieved(self) -> int:
        settings = self.context.settings.reranker
        return max(settings.k_rerank, min(settings.k_scored or 0, settings.k_ret))

    def propose(self, queries: Ids) -> None:
        return None

    def rescore(self, windows: Windows) -> Floats:
        settings = self.context.settings.reranker
        fitted = np.array(json.loads(self.parts[FUSION_FILE]))
        weights = (fitted if settings.fusion is None else np.full(len(fitted), settings.fusion))[windows.sessions]
        lm = np.zeros(windows.scores.shape, np.float32)
        for session in np.unique(windows.sessions[weights > 0]):
            lm[windows.sessions == session] = self.lm_scores(windows[windows.sessions == session])
        scores = fusion.fuse(windows.scores, lm, weights[:, None])
        scores[:, settings.k_rerank :] = -np.inf
        return scores

    def fitted_weight(self, ranker: Ranker, session: int) -> float:
        settings = self.context.settings.reranker
        fit = targets(self.data, "fit", {session: settings.max_fit_queries})
        if not len(fit.rows):
            return 0.0
        placed = place(fit, self.data, ranker, self.retrieved, current=True).with_answer()
        return fusion.fit_weight(placed, self.lm_scores(placed.windows))

    def lm_scores(self, windows: Windows) -> Floats:
        """[n, k]: each query's candidates, judged with the Schema-LoRA and its own session's Session-LoRA."""
        ranks = [entry["ranks"] for entry in json.loads(self.parts[LOG_FILE])]
        key = ("lm scores", self.context.seed, ranks, windows.queries, windows.sessions, windows.candidates)
        scored = self.context.store.fetch(adapter_family(self.context.settings), key, lambda: self._judge(windows))
        return scored[TENSORS]["scores"].numpy()

    def _judge(self, windows: Windows) -> Parts:
        settings, backbone = self.context.settings.reranker, self.context.backbone
        layers = Layers(backbone, settings)
        names = [name for name, on in ((SCHEMA, settings.schema_adapter), (SESSION, settings.session_adapter)) if on]
        scores = np.zeros(windows.scores.shape, np.float32)
        for session in np.unique(windows.sessions):
            rows = windows.sessions == session
            judge = Judge(backbone, Prompts(self.data, settings, self.parts[SCHEMA_FILE][f"typical.{session}"].numpy()))
            with layers.attached({name: layers.restored(self.parts, _folder(name, session)) for name in names}):
                scores[rows] = judge.scores(windows.queries[rows], windows.candidates[rows])
        return {TENSORS: {"scores": torch.from_numpy(scores)}}
