"""How far a session's new entities lie from the old ones."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from ckgc.arrays import Ids
from ckgc.data.facts import Facts


def hops_from_old(facts: Facts, entities: int, old_entities: int) -> Ids:
    """Each entity's distance to the old graph. Those that do not reach it come one hop after the last."""
    links = sparse.coo_array((np.ones(len(facts)), (facts[:, 0], facts[:, 2])), shape=(entities, entities))
    hops = csgraph.dijkstra(links, directed=False, indices=np.arange(old_entities), unweighted=True, min_only=True)
    reached = np.isfinite(hops)
    return np.where(reached, hops, hops[reached].max(initial=0) + 1).astype(np.int64)
