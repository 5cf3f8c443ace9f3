"""The known answers of queries: a sparse filter for ranking."""

from collections.abc import Iterable

import numpy as np

from ckgc.arrays import Ids, expand
from ckgc.data.dataset import Dataset, Split
from ckgc.data.facts import ENTITY_BITS, both_directions, fact_keys, query_keys


class Answers:
    """The answers that some splits hold for some queries, each with the session that first gave it."""

    def __init__(self, data: Dataset, splits: Iterable[Split], queries: Ids, first_session: int = 0) -> None:
        asked = np.zeros(len(data.entities), bool)
        asked[queries[:, 0]] = True
        splits, found, sessions = tuple(splits), [], []
        for number, session in list(enumerate(data.sessions))[first_session:]:
            for facts in map(session.facts, splits):
                rows = both_directions(facts[asked[facts[:, 0]] | asked[facts[:, 2]]])
                found.append(fact_keys(rows)[asked[rows[:, 0]]])
                sessions.append(np.full(len(found[-1]), number))
        keys, first = np.unique(np.concatenate(found), return_index=True)
        # With the session in the answer's place, the answers of a range of sessions lie side by side.
        by_session = keys >> ENTITY_BITS << ENTITY_BITS | np.concatenate(sessions)[first]
        order = np.argsort(by_session, kind="stable")
        self._keys, self._entities = by_session[order], keys[order] % 2**ENTITY_BITS
        self._sessions = len(data.sessions)

    def of(self, queries: Ids, start: int | Ids = 0, stop: int | Ids | None = None) -> tuple[Ids, Ids]:
        """(index of the query, entity) for each answer given in the sessions [start, stop)."""
        keys = query_keys(queries) << ENTITY_BITS
        stop = self._sessions if stop is None else stop
        owners, positions = expand(np.searchsorted(self._keys, keys + start), np.searchsorted(self._keys, keys + stop))
        return owners, self._entities[positions]
