"""Facts as integer arrays, and the one-number keys that sort and compare them."""

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int64]
Facts = NDArray[np.int64]
"""Shape [n, 3]: head, relation, tail."""

# A directed fact packs into 63 bits: entity, relation with its direction, entity.
ENTITY_BITS = 24
RELATION_BITS = 15
MAX_ENTITIES = 2**ENTITY_BITS
MAX_RELATIONS = 2 ** (RELATION_BITS - 1)


def no_facts() -> Facts:
    return np.empty((0, 3), np.int64)


def both_directions(facts: Facts) -> Facts:
    """Rows of (query entity, directed relation, answer): first tail queries, then head queries.

    Relation r is asked forwards as 2r and backwards as 2r + 1, so new relations only append.
    """
    return np.concatenate([facts * (1, 2, 1), facts[:, ::-1] * (1, 2, 1) + (0, 1, 0)])


def query_keys(rows: Ids) -> Ids:
    """One number for each row's (entity, relation)."""
    return rows[:, 0] << RELATION_BITS | rows[:, 1]


def fact_keys(facts: Facts) -> Ids:
    return query_keys(facts) << ENTITY_BITS | facts[:, 2]


def distinct(facts: Facts) -> Facts:
    """Each fact once, in an order that does not depend on the order they came in."""
    keys = np.sort(fact_keys(facts))
    keys = keys[np.diff(keys, prepend=-1) != 0]
    relations = (keys >> ENTITY_BITS) % 2**RELATION_BITS
    return np.stack([keys >> (ENTITY_BITS + RELATION_BITS), relations, keys % MAX_ENTITIES], axis=1)


def contained(keys: Ids, sorted_keys: Ids) -> NDArray[np.bool_]:
    if not len(sorted_keys):
        return np.zeros(keys.shape, bool)
    return sorted_keys.take(np.searchsorted(sorted_keys, keys), mode="clip") == keys


def without(facts: Facts, *others: Facts) -> Facts:
    """The facts that none of `others` holds. Each of `others` is in the order of `distinct`."""
    for other in others:
        facts = facts[~contained(fact_keys(facts), fact_keys(other))]
    return facts


def expand(starts: Ids, ends: Ids) -> tuple[Ids, Ids]:
    """Every position of every range [start, end), and the index of the range it lies in."""
    lengths = ends - starts
    owners = np.repeat(np.arange(len(starts)), lengths)
    return owners, np.arange(len(owners)) + np.repeat(ends - np.cumsum(lengths), lengths)
