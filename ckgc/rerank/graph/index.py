"""The training facts as arrays that compiled code walks."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ckgc.data.dataset import Dataset
from ckgc.data.facts import both_directions, distinct, query_keys

Indices = NDArray[np.int32]


class Graph(NamedTuple):
    """Edges in both directions, sorted. A group is the edges of one entity with one directed relation."""

    neighbours: Indices
    """[edges]."""
    edge_relations: Indices
    sharers: Indices
    """[edges]: the group of all entities that have this edge's relation to this edge's neighbour."""
    group_starts: Indices
    """[groups + 1], into the edges."""
    group_relations: Indices
    group_entities: Indices
    entity_groups: Indices
    """[entities + 1], into the groups."""
    by_relation: Indices
    """[groups]: the groups, ordered by relation."""
    relation_starts: Indices
    """[directed relations + 1], into `by_relation`."""


def build(data: Dataset) -> Graph:
    edges = distinct(both_directions(np.concatenate([session.train for session in data.sessions])))
    keys = query_keys(edges)
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    entities, relations = edges[starts, 0], edges[starts, 1]
    by_relation = np.argsort(relations, kind="stable")
    arrays = (
        edges[:, 2],
        edges[:, 1],
        np.searchsorted(keys[starts], query_keys(edges[:, ::-1] ^ (0, 1, 0))),
        np.append(starts, len(edges)),
        relations,
        entities,
        np.searchsorted(entities, np.arange(len(data.entities) + 1)),
        by_relation,
        np.searchsorted(relations[by_relation], np.arange(2 * len(data.relations) + 1)),
    )
    return Graph(*(np.ascontiguousarray(each, np.int32) for each in arrays))
