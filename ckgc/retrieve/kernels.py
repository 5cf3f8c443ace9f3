"""Fused CPU kernels for all-pairs distances, which never build the [queries, candidates, dim] tensor.

Vectors come as [groups, rows, dim]. For `modulus`, the first half of a vector holds the real
parts and the second half the imaginary ones.
"""

from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[np.float32]

TILE = 16
"""Rows per tile: a tile of queries and one of candidates fit the first-level caches together."""
TINY = np.float32(1e-24)
# Reordering sums lets them vectorise. NaN and infinity must still propagate, to be caught.
_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract", "arcp", "nsz"}, "cache": True, "error_model": "numpy"}


# Unsigned indices spare the test for negative ones, which would stop a loop from vectorising.
_index = numba.uint64


@numba.njit(parallel=True, **_OPTIONS)
def _forward(queries: Array, candidates: Array, modulus: bool, scores: Array) -> None:
    groups, rows, columns = scores.shape
    dim, half, tiles = _index(queries.shape[2]), _index(queries.shape[2] // 2), (columns + TILE - 1) // TILE
    for job in numba.prange(groups * tiles):
        group, start = _index(job // tiles), np.int64(job % tiles) * TILE
        for row in range(_index(rows)):
            for column in range(_index(start), _index(min(start + TILE, columns))):
                total = np.float32(0)
                if modulus:
                    for i in range(half):
                        real = queries[group, row, i] - candidates[group, column, i]
                        imaginary = queries[group, row, half + i] - candidates[group, column, half + i]
                        total += np.sqrt(real * real + imaginary * imaginary)
                else:
                    for i in range(dim):
                        total += abs(queries[group, row, i] - candidates[group, column, i])
                scores[group, row, column] = -total


@numba.njit(**_OPTIONS)
def _gradient_of_row(row: Array, others: Array, modulus: bool, weights: Array, out: Array) -> None:
    dim, half = _index(len(row)), _index(len(row) // 2)
    imaginary_out = out[half:]
    for other in range(_index(len(others))):
        weight = weights[other]
        if modulus:
            for i in range(half):
                real, imaginary = others[other, i] - row[i], others[other, half + i] - row[half + i]
                scale = weight / np.sqrt(real * real + imaginary * imaginary + TINY)
                out[i] += scale * real
                imaginary_out[i] += scale * imaginary
        else:
            for i in range(dim):
                out[i] += weight * (np.float32(others[other, i] > row[i]) - np.float32(others[other, i] < row[i]))


@numba.njit(parallel=True, **_OPTIONS)
def _gradient(rows: Array, others: Array, modulus: bool, weights: Array, out: Array) -> None:
    """A distance is symmetric, so this serves the queries and the candidates in turn, and no threads collide."""
    count = rows.shape[1]
    for job in numba.prange(len(rows) * count):
        group, row = np.int64(job) // count, np.int64(job) % count
        _gradient_of_row(rows[group, row], others[group], modulus, weights[group, row], out[group, row])


def _use_threads(count: int) -> None:
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != count:  # Starting numba's pool resets the OpenMP count that it shares with PyTorch.
        torch.set_num_threads(count)


class NegativeDistances(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, queries: Tensor, candidates: Tensor, modulus: bool) -> Tensor:
        _use_threads(torch.get_num_threads())
        context.inputs = (queries.detach().contiguous().numpy(), candidates.detach().contiguous().numpy(), modulus)
        scores = queries.new_empty(*queries.shape[:2], candidates.shape[1])
        _forward(*context.inputs, scores.numpy())
        return scores

    @staticmethod
    def backward(context: Any, weights: Tensor) -> tuple[Tensor, Tensor, None]:
        queries, candidates, modulus = context.inputs
        to_queries, to_candidates = torch.zeros(queries.shape), torch.zeros(candidates.shape)
        _gradient(queries, candidates, modulus, weights.contiguous().numpy(), to_queries.numpy())
        _gradient(candidates, queries, modulus, weights.mT.contiguous().numpy(), to_candidates.numpy())
        return to_queries, to_candidates, None
