"""Gradients of the rows that a step touches, at a cost that does not depend on the tables' size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ckgc.retrieve.scorers import Tensors

Offset = Callable[[str, Tensor], Tensor | None]


@dataclass
class Gradient:
    ids: Tensor
    """[n], sorted and distinct."""
    visits: Tensor
    """[n]: how often the step looked each row up."""
    rows: Tensor
    """[n, dim]: a copy of the rows."""
    values: Tensor
    """[n, dim]."""

    def from_row(self, first: int) -> "Gradient":
        start = int(torch.searchsorted(self.ids, first))
        return Gradient(self.ids[start:], self.visits[start:], self.rows[start:], self.values[start:])


Gradients = dict[str, Gradient]


class Tape:
    """Hands out table rows as leaves, and adds their gradients up by id."""

    def __init__(self, weights: Tensors, offsets: Sequence[Offset] = ()) -> None:
        self.weights = weights
        self._offsets = offsets
        self.lookups: dict[str, list[tuple[Tensor, Tensor]]] = {}

    def rows(self, table: str, ids: Tensor) -> Tensor:
        ids = ids.contiguous()
        rows = self.weights[table].index_select(0, ids).requires_grad_()
        self.lookups.setdefault(table, []).append((ids, rows))
        for offset in self._offsets:
            if (shift := offset(table, ids)) is not None:
                rows = rows + shift
        return rows

    def gradients(self, loss: Tensor) -> Gradients:
        """Weights outside the tables get theirs in `.grad`."""
        loss.backward()
        gradients = {}
        for table, leaves in self.lookups.items():
            ids, slots, visits = torch.cat([ids for ids, _ in leaves]).unique(return_inverse=True, return_counts=True)
            rows = self.weights[table].index_select(0, ids)
            values = torch.zeros_like(rows)
            for (_, leaf), slot in zip(leaves, slots.split([len(ids) for ids, _ in leaves]), strict=True):
                if leaf.grad is not None:
                    values.index_add_(0, slot, leaf.grad)
            gradients[table] = Gradient(ids, visits, rows, values)
        return gradients
