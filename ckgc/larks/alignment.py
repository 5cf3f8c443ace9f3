"""LarKS's terms in the retriever's training."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ckgc.larks.knowledge import Knowledge
from ckgc.larks.name_scorer import mapped
from ckgc.retrieve.hooks import Lesson, Plugin
from ckgc.retrieve.matches import Dot
from ckgc.retrieve.objective import Batch, grouped_scores
from ckgc.settings import GuidanceSettings

OTHER_QUERIES = 2
"""Negatives of the alignment loss, per query."""


def schedule(settings: GuidanceSettings, progress: float) -> tuple[float, float]:
    """λ_α and λ_β."""
    shift = (progress - settings.schedule_start) / max(settings.schedule_end - settings.schedule_start, 1e-9)
    shift = min(max(shift, 0.0), 1.0) if settings.schedule else 0.5
    return (1 - shift) * settings.granularity, shift * settings.alignment


class Alignment(Plugin):
    """Trains the `adapter.*` tensors of its knowledge in place."""

    def __init__(self, settings: GuidanceSettings, knowledge: Knowledge, lesson: Lesson) -> None:
        self.settings, self.knowledge, self.tensors = settings, knowledge, knowledge.tensors
        width, dim = self.tensors["states"].shape[1], lesson.settings.dim
        shapes = {"weight": (dim, width), "bias": (dim,), "entities": (dim, width), "pull": (dim, width)}
        for name, shape in shapes.items():
            new = torch.randn(shape, generator=lesson.generator, device=lesson.generator.device) / dim**0.5
            new *= name == "entities"  # Two maps that multiply each other cannot both start at 0.
            self.tensors[f"adapter.{name}"] = self.tensors.get(f"adapter.{name}", new).detach().clone().requires_grad_()

    def parameters(self) -> list[dict[str, Any]]:
        adapters = [tensor for name, tensor in self.tensors.items() if name.startswith("adapter.")]
        return [{"params": adapters, "lr": self.settings.learning_rate}]

    def terms(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        if self.settings.embedding_pull:
            gaps = batch.answers - self._mapped("pull", batch.rows[:, 2])
            return {"embedding": self.settings.embedding_pull * gaps.square().sum()}
        granularity, alignment = schedule(self.settings, progress)
        objects = self.knowledge.objects(batch.rows) if granularity or alignment else batch.vectors
        terms = {}
        if granularity:
            terms["granularity"] = granularity * self._granularity(batch, objects)
        if alignment:
            terms["alignment"] = alignment * self._alignment(batch.vectors, objects)
        return terms

    def loss(self, batch: Batch, progress: float) -> Tensor | None:
        terms = list(self.terms(batch, progress).values())
        return torch.stack(terms).sum() if terms else None

    def _mapped(self, adapter: str, ids: Tensor) -> Tensor:
        return mapped(self.tensors["states"].index_select(0, ids), self.tensors[f"adapter.{adapter}"])

    def _granularity(self, batch: Batch, objects: Tensor) -> Tensor:
        """KL(P_kgc ‖ P_llm) over each query's answer and negatives. P_kgc is a target, and gets no gradient."""
        answers = Dot().pairs(objects, self._mapped("entities", batch.rows[:, 2]))
        candidates = self._mapped("entities", batch.negatives.flatten()).unflatten(0, batch.negatives.shape)
        negatives = grouped_scores(Dot(), objects, candidates)
        ours = torch.cat([answers[:, None], negatives.float()], 1).log_softmax(1)
        theirs = torch.cat([batch.answer_scores[:, None], batch.negative_scores.float()], 1).detach()
        return (theirs.softmax(1) * (theirs.log_softmax(1) - ours)).sum()

    def _alignment(self, vectors: Tensor, objects: Tensor) -> Tensor:
        """The negative-sampling loss on ‖e_ent − query vector‖.

        Distances are scaled so that γ is the batch's mean query length, which makes one γ serve every scorer.
        """
        gamma = self.settings.margin
        scale = gamma / vectors.detach().norm(dim=1).mean().clamp(min=1e-9)
        own, *others = (scale * (objects.roll(shift, 0) - vectors).norm(dim=1) for shift in range(OTHER_QUERIES + 1))
        return F.softplus(own - gamma).sum() + F.softplus(gamma - torch.stack(others)).mean(0).sum()
