from typing import Annotated

import torch
from torch import Tensor

from ckgc.parts import Tensors
from ckgc.retrieve import structure
from ckgc.retrieve.hooks import Later, Pull, Strategy
from ckgc.retrieve.model import TABLES, Model, padded
from ckgc.settings import NOT_IN_FIRST_SESSION, Rate, StrategySettings


class PaalOptions(StrategySettings):
    beta: Later = 2.0
    """β: how sharply alignment sets the pull. 0 makes it the same for every fact."""
    lambda_h: Later = 0.2
    """λ_h: the weight of the pull to the old rows."""
    lambda_r: Later = 1e-4
    """λ_r: the weight of the decay on rows that align badly."""
    lambda_a: Later = 1.0
    """λ_a: the inertia of a relation's anchor."""
    tau: Annotated[Rate, NOT_IN_FIRST_SESSION] = 1.0
    """τ: the tolerance for a change in a fact's plausibility."""
    by_count: Annotated[bool, NOT_IN_FIRST_SESSION] = True
    """Weigh a row's pull by the facts it was trained on. Not in the paper."""
    anchors: Annotated[bool, NOT_IN_FIRST_SESSION] = True
    """Off removes structural anchor alignment: s = 1."""
    calibration: Annotated[bool, NOT_IN_FIRST_SESSION] = True
    """Off removes calibration: ρ = 1."""


class Paal(Strategy):
    """Pattern-anchor alignment: a row is held to its past as far as its new facts fit their relations' patterns."""

    Options = PaalOptions

    def begin(self) -> None:
        lesson = self.lesson
        self.rows = lesson.rows(lesson.facts)[: len(lesson.facts)]
        if not len(self.rows):
            return
        relation, relations = self.rows[:, 1] // 2, len(lesson.weights["relation"]) // 2
        features = torch.from_numpy(structure.fact_features(lesson.facts)).to(self.rows.device)
        mean = self.memory.get("mean", features.mean(0))
        spread = self.memory.get("spread", features.std(0, correction=0).clamp(min=0.01))
        features = features.sub_(mean).div_(spread)

        observed = structure.dense_centres(features, relation, relations)
        anchors = padded(self.memory.get("anchors", observed[:0]), relations)
        had = padded(self.memory.get("anchored", relation[:0].bool()), relations)
        has = relation.bincount(minlength=relations) > 0
        momentum = had * (self.options.lambda_a / (1 + self.options.lambda_a))
        anchors = torch.where(has[:, None], observed.lerp(anchors, momentum[:, None]), anchors)
        self.memory = {"mean": mean, "spread": spread, "anchors": anchors, "anchored": had | has}
        if lesson.old:
            self.similarity = torch.cosine_similarity(features, anchors[relation])
            old = lesson.old_sizes()
            self.scorable = (self.rows < self.rows.new_tensor([old["entity"], old["relation"], old["entity"]])).all(1)
            self.before = Model(lesson.settings, lesson.old).plausibility(self.rows[self.scorable])

    def alignment(self) -> Tensor:
        """α of each fact, from the weights as they are now."""
        signal = self.similarity if self.options.anchors else torch.ones_like(self.similarity)
        if self.options.calibration and self.options.beta:
            now = self.lesson.model.plausibility(self.rows)
            mean, spread = now.mean(), now.std(correction=0).clamp(min=1e-12)
            gate = torch.sigmoid((now - mean) / spread)
            gate[self.scorable] *= torch.exp(-(now[self.scorable] - self.before).abs() / spread / self.options.tau)
            signal = signal * gate
        return torch.sigmoid(self.options.beta * signal)

    def pulls(self) -> list[Pull]:
        lesson, options = self.lesson, self.options
        if not lesson.old:
            return []
        alpha, pulls = self.alignment(), []
        ends = (self.rows[:, ::2], self.rows[:, 1:2] + self.rows.new_tensor([0, 1]))
        for table, ids in zip(TABLES, ends, strict=True):
            ones = alpha.new_ones(len(lesson.weights[table]))
            stability = ones.scatter_reduce(0, ids.flatten(), alpha.repeat_interleave(2), "mean", include_self=False)
            old = lesson.old[table]
            weight = lesson.old[f"{table}.count"] if options.by_count else 1
            if options.lambda_h:
                pulls.append(Pull(table, (options.lambda_h * weight * stability[: len(old)])[:, None], old))
            if options.lambda_r:
                pulls.append(Pull(table, options.lambda_r * (1 - stability)[:, None]))
        return pulls

    def finish(self) -> Tensors:
        return self.memory
