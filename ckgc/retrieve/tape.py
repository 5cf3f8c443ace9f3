"""Gradients of the rows that a step touches, at a cost that does not depend on the tables' size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ckgc.parts import Tensors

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

    def mirrored(self, table: Tensor) -> "Gradient":
        """For a table whose odd rows are the negatives of the even ones: a gradient that keeps them so."""
        pairs, slots = (self.ids // 2).unique(return_inverse=True)
        signed = self.values * (1 - 2 * (self.ids % 2))[:, None]
        values = signed.new_zeros(len(pairs), signed.shape[1]).index_add_(0, slots, signed)
        ids = torch.stack([2 * pairs, 2 * pairs + 1], 1).flatten()
        return Gradient(ids, torch.zeros_like(ids), table[ids], torch.stack([values, -values], 1).flatten(0, 1))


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
