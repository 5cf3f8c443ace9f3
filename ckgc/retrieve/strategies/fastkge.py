from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor

from ckgc.data.facts import degrees
from ckgc.retrieve.frontier import hops_from_old
from ckgc.retrieve.hooks import Stage, Strategy
from ckgc.retrieve.model import TABLES
from ckgc.settings import NOT_IN_FIRST_SESSION, Count, Rate, StrategySettings


class FastKgeOptions(StrategySettings):
    rank: Annotated[Count, NOT_IN_FIRST_SESSION] = 150
    """The mean rank of the new entities' tables."""
    relation_rank: Annotated[Count, NOT_IN_FIRST_SESSION] = 20
    """The rank of the new relations' table."""
    groups: Annotated[Count, NOT_IN_FIRST_SESSION] = 2
    """Groups of new entities, by distance to the old graph."""
    learning_rate: Annotated[Rate, NOT_IN_FIRST_SESSION] = 0.01
    """Adam's step size for the factors."""


@dataclass(frozen=True)
class LowRank:
    table: str
    members: Tensor
    """Sorted row ids."""
    left: Tensor
    right: Tensor


class FastKge(Strategy):
    """Old rows are frozen, and each group of new rows is the product of two thin matrices."""

    Options = FastKgeOptions

    def begin(self) -> None:
        self.factors: list[LowRank] = []
        if not self.lesson.old:
            return
        old, (entities, relations) = self.lesson.old_sizes(), (len(self.lesson.weights[table]) for table in TABLES)
        degree = degrees(self.lesson.facts, entities)
        hops = hops_from_old(self.lesson.facts, entities, old["entity"])
        nearest_first = old["entity"] + np.lexsort((-degree[old["entity"] :], hops[old["entity"] :]))
        groups = [np.sort(group) for group in np.array_split(nearest_first, self.options.groups) if len(group)]
        importance = np.array([degree[group].mean() + 1 for group in groups])
        for group, share in zip(groups, importance, strict=True):
            self._factorise("entity", group, round(self.options.rank * share / importance.mean()))
        if relations > old["relation"]:
            self._factorise("relation", np.arange(old["relation"], relations), self.options.relation_rank)

    def _factorise(self, table: str, members: np.ndarray, rank: int) -> None:
        weights, generator = self.lesson.weights[table], self.lesson.generator
        rank = min(max(rank, 1), weights.shape[1])
        left = torch.randn(len(members), rank, generator=generator, device=weights.device)
        left *= self.lesson.settings.init_scale
        right = torch.randn(rank, weights.shape[1], generator=generator, device=weights.device) / rank**0.5
        ids = torch.from_numpy(members).to(weights.device)
        weights[ids] = 0
        self.factors.append(LowRank(table, ids, left.requires_grad_(), right.requires_grad_()))

    def parameters(self) -> list[dict[str, Any]]:
        return [{"params": [each.left, each.right], "lr": self.options.learning_rate} for each in self.factors]

    def stages(self) -> Iterator[Stage]:
        everything = {table: len(self.lesson.weights[table]) for table in TABLES}
        yield Stage(self.lesson.facts, self.lesson.epochs, frozen=everything if self.lesson.old else {})

    def offset(self, table: str, ids: Tensor) -> Tensor | None:
        rows = None
        for each in self.factors:
            if each.table == table:
                inside = torch.isin(ids, each.members).nonzero()[:, 0]
                product = each.left.index_select(0, torch.searchsorted(each.members, ids[inside])) @ each.right
                rows = each.right.new_zeros(len(ids), product.shape[1]) if rows is None else rows
                rows = rows.index_add(0, inside, product.float())
        return rows
