"""Facts as integer arrays, and the one-number keys that sort and compare them."""

from collections.abc import Iterable

import numpy as np

from ckgc.arrays import Ids, contained

Facts = Ids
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


def degrees(facts: Facts, entities: int = 0) -> Ids:
    """How many of the facts each entity takes part in."""
    return np.bincount(facts[:, ::2].ravel(), minlength=entities)


class FactSet:
    """Facts as a few sorted runs of keys, each under half the one before, so that many additions stay cheap."""

    def __init__(self, parts: Iterable[Facts] = ()) -> None:
        self._runs: list[Ids] = []
        for facts in parts:
            self.add(facts)

    def add(self, facts: Facts) -> None:
        """`facts` are in the order of `distinct`."""
        keys = fact_keys(facts)
        while self._runs and len(self._runs[-1]) <= 2 * len(keys):
            keys = np.sort(np.concatenate([self._runs.pop(), keys]))
        self._runs.append(keys)

    def lacking(self, facts: Facts) -> Facts:
        """Those of `facts` that the set does not hold."""
        keys, held = fact_keys(facts), np.zeros(len(facts), bool)
        for run in self._runs:
            held |= contained(keys, run)
        return facts[~held] if held.any() else facts
