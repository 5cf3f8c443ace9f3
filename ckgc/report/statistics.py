"""Comparing settings over seeds."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

BINS = 4


@dataclass(frozen=True)
class Difference:
    mean: float
    margin: float | None
    """The half-width of the 95% interval. None with a single seed."""

    @property
    def is_clear(self) -> bool:
        return self.margin is not None and abs(self.mean) > self.margin


def paired(ours: Mapping[int, float], theirs: Mapping[int, float]) -> Difference | None:
    """Ours minus theirs on the seeds that both have, with Student's interval."""
    differences = np.array([ours[seed] - theirs[seed] for seed in ours if seed in theirs])
    count = len(differences)
    if not count:
        return None
    margin = float(special.stdtrit(count - 1, 0.975) * differences.std(ddof=1) / count**0.5) if count > 1 else None
    return Difference(float(differences.mean()), margin)


def importance(values: pd.Series, scores: pd.Series) -> float:
    """The share of the scores' variance that a parameter explains alone, less what chance would (ε²)."""
    many = values.nunique() > BINS and pd.api.types.is_numeric_dtype(values)
    groups = scores.groupby(
        pd.qcut(values, min(BINS, len(values) // 2), duplicates="drop") if many else values.astype(str), observed=True
    )
    if len(scores) <= groups.ngroups or not scores.var() > 0:
        return 0.0
    within = ((scores - groups.transform("mean")) ** 2).sum() / (len(scores) - groups.ngroups)
    return max(1 - within / scores.var(), 0.0)
