"""The schema of a session: statistics of its relations, and the basis that they span."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ckgc.arrays import Ids
from ckgc.data.facts import Facts, degrees
from ckgc.hashing import random_for
from ckgc.settings import RerankerSettings

FEATURES = 7


def relation_features(facts: Facts) -> np.ndarray:
    """[relations in the session, 7]: frequency, head and tail degree, domain, range, co-occurrence, two-hop paths."""
    heads, tails = facts[:, 0], facts[:, 2]
    _, relations, frequency = np.unique(facts[:, 1], return_inverse=True, return_counts=True)
    degree = degrees(facts)
    shape = (len(frequency), len(degree))
    as_head, as_tail = (
        sparse.csr_array((np.ones(len(facts)), (relations, ends)), shape=shape) for ends in (heads, tails)
    )
    touches = ((as_head + as_tail) > 0).astype(float)

    def dominance(ends: Ids) -> np.ndarray:
        """With no types given, an entity's type is the role that it plays most often."""
        roles = sparse.vstack([as_head, as_tail]).T.tocsr().argmax(axis=1)
        types = sparse.csr_array((np.ones(len(facts)), (relations, roles[ends])))
        return types.max(axis=1).toarray() / frequency

    columns = (
        frequency / len(facts),
        as_head @ np.log1p(degree) / frequency,
        as_tail @ np.log1p(degree) / frequency,
        dominance(heads),
        dominance(tails),
        touches @ (touches.sum(axis=0) - 1) / touches.sum(axis=1),
        np.log1p((as_tail @ as_head.sum(axis=0) + as_head @ as_tail.sum(axis=0)) / frequency),
    )
    return np.stack(columns, axis=1)


def dominant_directions(columns: np.ndarray, energy: float, most: int) -> np.ndarray:
    """The fewest left singular vectors that hold `energy` of the squared singular values."""
    vectors, values, _ = np.linalg.svd(columns, full_matrices=False)
    held = np.cumsum(values**2)
    vectors = vectors[:, : min(int(np.searchsorted(held, energy * held[-1] * (1 - 1e-9))) + 1, most)]
    # A singular vector's sign is arbitrary; fixing it makes equal ranks give equal bases everywhere.
    return vectors * np.sign(vectors[np.abs(vectors).argmax(0), np.arange(vectors.shape[1])])


def updated_basis(old: Tensor | None, facts: Facts, settings: RerankerSettings) -> tuple[Tensor, int]:
    """Algorithm A2: U [d_sch, rank] after this session, and the rank of the session's own basis."""
    if old is not None and not len(facts):
        return old, 0
    features = relation_features(facts)
    scores = (features - features.mean(0)) / (features.std(0) + 1e-8)
    projection = random_for("schema projection").standard_normal((FEATURES, settings.d_sch)) / FEATURES**0.5
    own = dominant_directions((scores @ projection).T, settings.tau_sch, settings.max_schema_rank)
    merged = own
    if old is not None:
        merged = dominant_directions(np.hstack([old.numpy(), own]), settings.tau_sch, settings.max_schema_rank)
    return torch.from_numpy(merged).contiguous(), own.shape[1]


def typical_entities(facts: Facts, old: Ids, relations: int) -> Ids:
    """[relations, 2]: each relation's most frequent head and tail in the session, else as in `old`, else −1."""
    typical = np.full((relations, 2), -1)
    typical[: len(old)] = old
    present = np.unique(facts[:, 1])
    for side in (0, 1) if len(facts) else ():
        counts = sparse.csr_array((np.ones(len(facts)), (facts[:, 1], facts[:, 2 * side])))
        typical[present, side] = counts.argmax(axis=1)[present]
    return typical
