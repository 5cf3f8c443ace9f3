"""Prompts packed as a tree of tokens, so that whatever prefix they share runs once.

The tree is built from whole tokenised prompts. It therefore knows nothing of templates, and cannot
disagree with the tokenizer about a boundary.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ckgc.arrays import Ids

Tokens = Sequence[int]

ROW_LENGTHS_TRIED = 48


@dataclass(frozen=True)
class Pack:
    """One forward pass. Each row is a forest of tokens in depth-first order."""

    tokens: Ids
    """[rows, length]."""
    positions: Ids
    ends: Ids
    """[rows, length]: one past each token's last descendant."""
    prompts: Ids
    """Which prompts these are."""
    last: Ids
    """Where each prompt's last token is in the flattened rows."""

    def mask(self, dtype: torch.dtype, device: torch.device) -> Tensor:
        """[rows, 1, length, length], additive: a token sees itself and its ancestors."""
        order = torch.arange(self.tokens.shape[1], device=device)
        sees = (order <= order[:, None]) & (order[:, None] < torch.from_numpy(self.ends).to(device)[:, None])
        return torch.zeros(sees.shape, dtype=dtype, device=device).masked_fill_(~sees, torch.finfo(dtype).min)[:, None]


class Tree:
    def __init__(self, prompts: Sequence[Tokens]) -> None:
        self.order = np.array(sorted(range(len(prompts)), key=lambda index: list(prompts[index])))
        self.lengths = np.array([len(prompts[index]) for index in self.order])
        self.filled = np.arange(self.lengths.max()) < self.lengths[:, None]
        self.tokens = np.full(self.filled.shape, -1)
        self.tokens[self.filled] = np.concatenate([prompts[index] for index in self.order])
        same = (self.tokens[1:] == self.tokens[:-1]) & self.filled[1:]
        self.shared = np.concatenate([[0], same.cumprod(1).sum(1)])
        self._added = np.cumsum(self.lengths - self.shared)

    @property
    def size(self) -> int:
        return int(self._added[-1])

    def packs(self, break_even: float, token_budget: int) -> list[Pack]:
        """Cut the tree into rows, with as many rows per pass as the budget holds.

        Short rows repeat more prefixes, and long ones cost more attention: as much again as all else at
        the length `break_even`. The cheapest length is taken, padding included.
        """
        shortest = int(self.lengths.max())
        longest = max(min(token_budget, self.size), shortest)
        lengths = np.unique(np.geomspace(shortest, longest, ROW_LENGTHS_TRIED).round().astype(int))
        cuts = ((int(length), self._row_starts(length)) for length in lengths)
        limit, starts = min(cuts, key=lambda cut: (len(cut[1]) - 1) * cut[0] * (1 + cut[0] / break_even))
        rows = len(starts) - 1
        passes = np.array_split(np.arange(rows), -(-rows // max(token_budget // limit, 1)))
        return [self._pack(starts[chosen[0] : chosen[-1] + 2]) for chosen in passes]

    def _row_starts(self, limit: int) -> list[int]:
        starts = [0]
        while (start := starts[-1]) < len(self.order):
            room = limit - self.lengths[start]
            starts.append(int(np.searchsorted(self._added, self._added[start] + room, side="right")))
        return starts

    def _pack(self, starts: list[int]) -> Pack:
        span = slice(starts[0], starts[-1])
        row = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        firsts = np.array(starts[:-1]) - starts[0]
        shared, lengths, filled = self.shared[span].copy(), self.lengths[span], self.filled[span]
        shared[firsts] = 0
        added = np.cumsum(lengths - shared)
        used = added - (added - lengths)[firsts][row]
        width = int(used.max())
        used += row * width

        depth = np.arange(filled.shape[1])
        own = filled & (depth >= shared[:, None])
        # A shared token is the node that the prompt before has at that depth.
        nodes = np.maximum.accumulate(np.where(own, (used - lengths)[:, None] + depth, -1), axis=0)
        size = len(firsts) * width
        tokens, positions, ends = np.zeros(size, np.int64), np.zeros(size, np.int64), np.arange(size) + 1
        tokens[nodes[own]], positions[nodes[own]] = self.tokens[span][own], own.nonzero()[1]
        np.maximum.at(ends, nodes[filled], np.repeat(used, lengths))
        ends = ends.reshape(-1, width) - np.arange(0, size, width)[:, None]
        last = nodes[np.arange(len(lengths)), lengths - 1]
        return Pack(tokens.reshape(-1, width), positions.reshape(-1, width), ends, self.order[span], last)
