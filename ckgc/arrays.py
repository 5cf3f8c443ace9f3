"""Kinds of array, and two operations that NumPy lacks."""

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int64]
Floats = NDArray[np.floating]
Flags = NDArray[np.bool_]


def contained(keys: Ids, sorted_keys: Ids) -> Flags:
    """`np.isin`, without sorting `sorted_keys` again."""
    if not len(sorted_keys):
        return np.zeros(keys.shape, bool)
    return sorted_keys.take(np.searchsorted(sorted_keys, keys), mode="clip") == keys


def expand(starts: Ids, ends: Ids) -> tuple[Ids, Ids]:
    """Every position of every range [start, end), and the index of the range it lies in."""
    lengths = ends - starts
    owners = np.repeat(np.arange(len(starts)), lengths)
    return owners, np.arange(len(owners)) + np.repeat(ends - np.cumsum(lengths), lengths)
