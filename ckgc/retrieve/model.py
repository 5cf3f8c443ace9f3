"""The retriever as it answers queries."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from ckgc.hashing import seed_for
from ckgc.parts import Tensors
from ckgc.retrieve.scorers import SCORERS, Scorer
from ckgc.settings import RetrieverSettings

TABLES = ("entity", "relation")

SELF_ANSWER_BIAS = 1000.0
RARELY_LOOPS, MOSTLY_LOOPS = 0.01, 0.5


@dataclass(frozen=True)
class Model:
    """`weights` holds the two tables, each row's fact count (`entity.count`), and any network.

    The relation table has a row per direction; see `facts.both_directions`.
    """

    settings: RetrieverSettings
    weights: Tensors
    guide: Callable[[Tensor, Tensor], Tensor] | None = None
    """Turns (queries, the scorer's query vectors) into the vectors that are matched."""
    partner: "Model | None" = None
    """Its scores are added to this model's in ranking."""

    @cached_property
    def scorer(self) -> Scorer:
        return SCORERS[self.settings.scorer](self.settings)

    @property
    def device(self) -> torch.device:
        return self.weights["entity"].device

    @cached_property
    def candidates(self) -> Tensor:
        return self.scorer.prepare(self.weights["entity"])

    @torch.no_grad()
    def vectors(self, queries: Tensor) -> Tensor:
        """[n, 2+] rows that start (entity, directed relation), to [n, dim]."""
        entities, relations = (self.weights[table].index_select(0, queries[:, at]) for at, table in enumerate(TABLES))
        vectors = self.scorer.query(entities, relations, self.weights)
        return self.guide(queries, vectors) if self.guide else vectors

    @torch.no_grad()
    def plausibility(self, rows: Tensor) -> Tensor:
        """The score of each (entity, directed relation, answer)."""

        def score(part: Tensor) -> Tensor:
            answers = self.scorer.prepare(self.weights["entity"].index_select(0, part[:, 2]))
            return self.scorer.match.pairs(self.vectors(part), answers)

        return torch.cat([score(part) for part in rows.split(1024)])

    @torch.no_grad()
    def scores(self, queries: Tensor, entities: int) -> Tensor:
        """[n, entities]: the score of each of the first `entities` entities as each query's answer."""
        scores = self.scorer.match.exact(self.vectors(queries), self.candidates[:entities])
        if self.partner:
            scores += self.partner.scores(queries, entities)
        if self.settings.self_answers:
            loops = self.weights["relation.loops"] / self.weights["relation.count"].clamp(min=1)
            bias = SELF_ANSWER_BIAS * ((loops > MOSTLY_LOOPS).float() - (loops < RARELY_LOOPS).float())
            scores.scatter_add_(1, queries[:, :1], bias[queries[:, 1:2]])
        return scores


def grown(
    settings: RetrieverSettings, old: Tensors, entities: int, relations: int, seed: int, device: torch.device
) -> Tensors:
    """A copy of `old` with new rows for a larger vocabulary. The rows are the same on every device."""
    scorer = SCORERS[settings.scorer](settings)
    generator = torch.Generator().manual_seed(seed_for(seed, "rows"))
    weights = {name: old.get(name, new).to(device, copy=True) for name, new in scorer.new_network(generator).items()}
    for table, size in zip(TABLES, (entities, 2 * relations), strict=True):
        kept = [old[table].to(device)] if table in old else []
        weights[table] = torch.cat([*kept, scorer.new_rows(table, size - sum(map(len, kept)), generator).to(device)])
        weights[f"{table}.count"] = padded(old.get(f"{table}.count", torch.zeros(0)).to(device), size)
    if settings.inverse == "negated":
        new = weights["relation"][len(old.get("relation", ())) :]
        new[1::2] = -new[0::2]
    weights["relation.loops"] = padded(old.get("relation.loops", torch.zeros(0)).to(device), 2 * relations)
    return weights


def padded(rows: Tensor, size: int, value: float = 0) -> Tensor:
    """A copy with rows of `value` up to `size`."""
    return F.pad(rows, (0, 0) * (rows.dim() - 1) + (0, size - len(rows)), value=value)


def fact_counts(rows: Tensor, weights: Tensors) -> Tensors:
    """How many of the facts each table row takes part in. `rows` holds both directions."""
    return {
        table: rows[:, column].bincount(minlength=len(weights[table])).float() for column, table in enumerate(TABLES)
    }
