"""Mixing the retriever's score with the LM's."""

import numpy as np
from scipy import optimize, special

from ckgc.arrays import Floats
from ckgc.rerank.ranks import Placed

FEWEST_QUERIES = 10
FLOOR = -50.0
"""Margins are cut here, so that one hopeless answer does not decide the fit."""


def fuse(retriever: Floats, lm: Floats, weight: float | Floats) -> Floats:
    filled = np.isfinite(retriever)
    return np.where(filled, (1 - weight) * np.where(filled, retriever, 0) + weight * lm, -np.inf)


def fit_weight(placed: Placed, lm: Floats) -> float:
    """The LM's share that makes the answers most likely; 0 unless it also raises their MRR.

    The likelihood is smooth, so a few hundred queries fix it far better than they would the MRR's own peak.
    """
    if len(placed.slots) < FEWEST_QUERIES:
        return 0.0
    retriever = placed.windows.scores
    margins = (retriever - retriever[:, :1]).clip(min=FLOOR)
    features = np.stack([margins, lm], axis=-1)[placed.slots].astype(float)
    counted = placed.rivals | placed.is_answer

    def loss(weights: Floats) -> tuple[float, Floats]:
        logs = special.log_softmax(np.where(counted, features @ weights, -np.inf), axis=1)
        slope = np.einsum("nk,nkf->f", np.exp(logs) - placed.is_answer, features) / len(logs)
        return -logs[placed.is_answer].mean(), slope

    ours, theirs = optimize.minimize(loss, [1.0, 0.0], jac=True, bounds=[(1e-6, 100), (0, 100)]).x
    weight = float(theirs / (ours + theirs))
    gain = (1 / placed.ranks(fuse(retriever, lm, weight)) - 1 / placed.ranks(retriever)).mean()
    return weight if gain > 0 else 0.0
