"""The loss of a batch: drawing negatives, scoring them, and the relation term."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ckgc.hardware import has_bf16
from ckgc.parts import Tensors
from ckgc.retrieve import losses
from ckgc.retrieve.matches import Dot, Match
from ckgc.retrieve.model import TABLES, Model, fact_counts
from ckgc.retrieve.tape import Tape

EXCLUDED = -1e4
SMALLEST_BATCH = 128


@dataclass(frozen=True)
class Batch:
    """A scored batch, for further loss terms to build on."""

    rows: Tensor
    """[n, 3]: entity, directed relation, answer."""
    vectors: Tensor
    """[n, dim]: the query vectors."""
    answers: Tensor
    """[n, dim]: the answers' vectors."""
    negatives: Tensor
    """[groups, K]: entity ids."""
    answer_scores: Tensor
    negative_scores: Tensor
    loss: Tensor
    """Summed over the queries."""


def grouped_scores(match: Match, vectors: Tensor, candidates: Tensor) -> Tensor:
    """[n, K]: the queries [n, dim] in equal runs, each against its own group of `candidates` [groups, K, dim]."""
    spare = -len(vectors) % len(candidates)
    grouped = (F.pad(vectors, (0, 0, 0, spare)) if spare else vectors).unflatten(0, (len(candidates), -1))
    scores = match.grid(grouped, candidates).flatten(0, 1)
    return scores[:-spare] if spare else scores


class Objective:
    """The task loss on one set of training rows."""

    def __init__(self, model: Model, rows: Tensor, generator: torch.Generator) -> None:
        self.model, self.settings, self.rows, self.generator = model, model.settings, rows, generator
        settings, entities = model.settings, len(model.weights["entity"])
        self.counts = fact_counts(rows, model.weights)
        self.batch_size = min(settings.batch_size, max(len(rows) // settings.min_steps, SMALLEST_BATCH))
        self.steps = -(-len(rows) // self.batch_size)
        self.bf16 = settings.precision == "auto" and has_bf16(model.device)
        self.relation_loss = settings.relation_loss if isinstance(model.scorer.match, Dot) else 0

        # An entity that is rarer in this session than in the graph so far is not therefore a worse
        # answer. Adding the log of that ratio in training leaves scores that fit the whole graph.
        so_far = model.weights["entity.count"]
        self.prior = settings.balance * ((self.counts["entity"] + 1) / (so_far + 1)).log()
        self.draws = min(settings.negatives, entities)
        chance = self.prior.exp() * torch.lerp(so_far.mean().expand(entities), so_far, settings.popular_negatives)
        chance = torch.ones_like(chance) if self.draws == entities else chance
        self.chance = chance / chance.sum()
        self.cumulative = self.chance.double().cumsum(0)
        # Importance weights make the sampled sum an estimate of the sum over all entities. Their
        # common part is taken off the answer's score, where it costs neither time nor precision.
        correction = self.prior - (self.draws * self.chance).log()
        self.prior, self.correction = self.prior - correction.mean(), correction - correction.mean()

    def expected_visits(self) -> Tensors:
        """How often an epoch looks each row up, on average."""
        drawn = self.steps * self._groups(self.batch_size) * self.draws * self.chance
        every_relation = self.steps if self.relation_loss else 0
        visits = (2 * self.counts["entity"] + drawn, self.counts["relation"] + every_relation)
        return {table: count.clamp(min=1e-9) for table, count in zip(TABLES, visits, strict=True)}

    def batches(self) -> Iterator[Tensor]:
        """One epoch of shuffled rows, in batches of equal size."""
        order = torch.randperm(len(self.rows), generator=self.generator, device=self.rows.device)
        return (self.rows[chosen] for chosen in order.tensor_split(self.steps or 1) if len(chosen))

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.model.device.type, torch.bfloat16, enabled=self.bf16)

    def score(self, tape: Tape, rows: Tensor) -> Batch:
        scorer, settings = self.model.scorer, self.settings
        entities, answers = tape.rows("entity", rows[:, 0]), scorer.prepare(tape.rows("entity", rows[:, 2]))
        negatives = self._draw(self._groups(len(rows)))
        candidates = scorer.prepare(tape.rows("entity", negatives.flatten())).unflatten(0, negatives.shape)
        with self.autocast():
            vectors = scorer.query(entities, tape.rows("relation", rows[:, 1]), tape.weights)
            if settings.dropout:
                kept = torch.empty_like(vectors).bernoulli_(1 - settings.dropout, generator=self.generator)
                vectors = vectors * kept.div_(1 - settings.dropout)
            answer_scores = scorer.match.pairs(vectors, answers)
            negative_scores = grouped_scores(scorer.match, vectors, candidates)
            if settings.loss == "softmax":
                self._correct(negative_scores, negatives, rows[:, 2])
                answer_scores = answer_scores + self.prior[rows[:, 2]]
                loss = losses.softmax(answer_scores, negative_scores).sum()
            elif settings.loss == "margin":
                loss = losses.margin(answer_scores, negative_scores, settings.margin).sum()
            else:
                gap = 0 if isinstance(scorer.match, Dot) else settings.margin
                loss = losses.adversarial(answer_scores, negative_scores, gap).sum()
            if self.relation_loss and (between := scorer.relation_between(entities, answers)) is not None:
                relations = tape.rows("relation", torch.arange(len(tape.weights["relation"]), device=rows.device))
                loss = loss + self.relation_loss * F.cross_entropy(between @ relations.T, rows[:, 1], reduction="sum")
        return Batch(rows, vectors, answers, negatives, answer_scores, negative_scores, loss)

    def _groups(self, queries: int) -> int:
        return -(-queries // (self.settings.negative_group or queries))

    def _draw(self, groups: int) -> Tensor:
        """[groups, K], each row sorted: one draw from each of K equal slices of the distribution."""
        slices = torch.arange(self.draws, device=self.model.device).expand(groups, -1)
        if self.draws == len(self.chance):
            return slices.contiguous()
        within = torch.rand(slices.shape, generator=self.generator, device=slices.device, dtype=torch.double)
        return torch.searchsorted(self.cumulative, (slices + within) / self.draws).clamp_(max=len(self.chance) - 1)

    def _correct(self, scores: Tensor, negatives: Tensor, answers: Tensor) -> None:
        """Add the importance weights, and take out a negative that is the answer.

        Adding constants changes no derivative, so autograd need not see it.
        """
        scores = scores.data
        group = torch.arange(len(scores), device=scores.device) // -(-len(scores) // len(negatives))
        correction = self.correction[negatives].to(scores.dtype)
        scores += correction if len(negatives) == 1 else correction[group]
        keys = (negatives + torch.arange(len(negatives), device=scores.device)[:, None] * len(self.chance)).flatten()
        wanted = answers + group * len(self.chance)
        found = torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1)
        hit = (keys[found] == wanted).to(scores.dtype) * EXCLUDED
        scores.scatter_add_(1, (found % self.draws)[:, None], hit[:, None])
