"""Metrics as pure functions of ranks, and of the session-by-session matrix."""

from collections.abc import Iterable, Sequence

import numpy as np

from ckgc.arrays import Floats

RANK_METRICS = ("mrr", "hits@1", "hits@3", "hits@10")

Metrics = dict[str, float | None]
Matrix = Sequence[Sequence[float | None]]
"""`matrix[i][j]`: the MRR on session j after training session i. None for j > i + 1, and without test facts."""


def summarise(ranks: Floats, weights: Floats) -> Metrics:
    values = np.stack([1 / ranks, ranks <= 1, ranks <= 3, ranks <= 10])
    means = np.average(values, 1, weights).tolist() if len(ranks) else [None] * len(RANK_METRICS)
    return dict(zip(RANK_METRICS, means, strict=True)) | {"queries": len(ranks)}


def interval(values: Floats, weights: Floats) -> Metrics:
    """A weighted mean over queries, and the half-width of its 95% interval."""
    if not len(values):
        return {"mean": None, "margin": None}
    shares = weights / weights.sum()
    mean = float(shares @ values)
    return {"mean": mean, "margin": 1.96 * float(np.linalg.norm(shares * (values - mean)))}


def extended(matrix: Matrix, untrained: float | None, row: Sequence[float | None]) -> Matrix:
    """The matrix with one more session: its MRR before training on it, and the row after."""
    return [[*old, untrained if i == len(matrix) - 1 else None] for i, old in enumerate(matrix)] + [list(row)]


def mean_of(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return float(np.mean(present)) if present else None


def _learned_and_final(matrix: Matrix) -> list[tuple[float, float]]:
    pairs = ((matrix[i][i], matrix[-1][i]) for i in range(len(matrix) - 1))
    return [(learned, final) for learned, final in pairs if learned is not None and final is not None]


def forward_transfer(matrix: Matrix) -> float | None:
    return mean_of(matrix[i][i + 1] for i in range(len(matrix) - 1))


def backward_transfer(matrix: Matrix) -> float | None:
    return mean_of(final - learned for learned, final in _learned_and_final(matrix))


def resistance_to_forgetting(matrix: Matrix) -> float | None:
    return mean_of(final / (learned + final) for learned, final in _learned_and_final(matrix) if learned + final)


def over_seeds(values: Iterable[float | None]) -> Metrics:
    """Mean, sample standard deviation (0 for one seed) and count."""
    present = [value for value in values if value is not None]
    spread = float(np.std(present, ddof=1)) if len(present) > 1 else 0.0
    return {"mean": mean_of(present), "std": spread if present else None, "n": len(present)}
