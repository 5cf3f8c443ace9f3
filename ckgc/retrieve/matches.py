"""How a query vector is matched with candidate vectors. A higher score is a better match."""

from typing import Protocol

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ckgc.hardware import exact_products

PLAIN_ELEMENTS = 2**26
"""The most differences that the plain formula holds at once."""


class Match(Protocol):
    def pairs(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """[n, dim] and [n, dim] to [n]."""

    def grid(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """[groups, Q, dim] and [groups, C, dim] to [groups, Q, C]."""

    def exact(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """[Q, dim] and [C, dim] to [Q, C], in fp32 and without gradient."""


class Dot:
    def pairs(self, queries: Tensor, candidates: Tensor) -> Tensor:
        return (queries * candidates).sum(-1)

    def grid(self, queries: Tensor, candidates: Tensor) -> Tensor:
        if len(queries) == 1:
            return (queries.squeeze(0) @ candidates.squeeze(0).T)[None]
        return queries @ candidates.mT

    def exact(self, queries: Tensor, candidates: Tensor) -> Tensor:
        return exact_products(queries, candidates)


class Distance:
    """The L1 distance, or the sum of complex moduli, negated."""

    def __init__(self, modulus: bool) -> None:
        self.modulus = modulus

    def plain(self, queries: Tensor, candidates: Tensor) -> Tensor:
        difference = queries - candidates
        if self.modulus:
            difference = torch.complex(*difference.chunk(2, -1))
        return -difference.abs().sum(-1)

    def plain_grid(self, queries: Tensor, candidates: Tensor) -> Tensor:
        rows = max(PLAIN_ELEMENTS // candidates.numel(), 1)
        pieces = queries[:, :, None].split(rows, dim=1)
        return torch.cat(
            [checkpoint(self.plain, piece, candidates[:, None], use_reentrant=False) for piece in pieces], 1
        )

    def pairs(self, queries: Tensor, candidates: Tensor) -> Tensor:
        return self.grid(queries[:, None], candidates[:, None]).flatten()

    def grid(self, queries: Tensor, candidates: Tensor) -> Tensor:
        if not queries.is_cpu:
            return self.plain_grid(queries, candidates)
        from ckgc.retrieve.kernels import NegativeDistances  # numba takes a while to import

        return NegativeDistances.apply(queries, candidates, self.modulus)

    def exact(self, queries: Tensor, candidates: Tensor) -> Tensor:
        return self.grid(queries[None], candidates[None])[0]
