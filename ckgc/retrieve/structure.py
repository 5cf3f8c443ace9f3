"""PAAL's description of a fact's place in the session's graph, and of a relation's typical one."""

import numpy as np
import torch
from torch import Tensor

from ckgc.arrays import Floats, Ids, contained
from ckgc.data.facts import MAX_ENTITIES, Facts, degrees, fact_keys, query_keys


def fact_features(facts: Facts) -> Floats:
    """ψ: [n, 16]. Degrees and counts are log-scaled."""
    heads, relations, tails = facts.T
    degree = np.log1p(degrees(facts))
    head_degree, tail_degree = degree[heads], degree[tails]
    frequency = np.bincount(relations)

    def by_relation(values: np.ndarray) -> Floats:
        return (np.bincount(relations, values) / frequency.clip(min=1))[relations]

    head_offset, tail_offset = head_degree - by_relation(head_degree), tail_degree - by_relation(tail_degree)
    members = np.sort(relations[:, None] * MAX_ENTITIES + facts[:, ::2], axis=None)
    entities_of = np.bincount(members[np.diff(members, prepend=-1) != 0] // MAX_ENTITIES)
    features = np.empty((len(facts), 16), np.float32)
    features[:, :5] = _group_statistics(query_keys(facts[:, ::-1]), head_degree)
    features[:, 5:10] = _group_statistics(query_keys(facts), tail_degree)
    features[:, 10] = np.log1p(frequency)[relations]
    features[:, 11] = np.abs(head_degree - tail_degree)
    features[:, 12] = entities_of[relations] / (2 * frequency[relations])
    features[:, 13] = by_relation(contained(fact_keys(facts[:, ::-1]), np.sort(fact_keys(facts))))
    features[:, 14] = by_relation(head_degree + tail_degree) / 2
    spreads = np.sqrt(by_relation(head_offset**2) * by_relation(tail_offset**2))
    features[:, 15] = by_relation(head_offset * tail_offset) / (spreads + 1e-9)
    return features


def _group_statistics(keys: Ids, values: Floats) -> Floats:
    """For each value: the mean, deviation, minimum, maximum and log count of the values with its key."""
    _, group, size = np.unique(keys, return_inverse=True, return_counts=True)
    mean = np.bincount(group, values) / size
    deviation = np.sqrt(np.bincount(group, (values - mean[group]) ** 2) / size)
    lowest, highest = mean.copy(), mean.copy()
    np.minimum.at(lowest, group, values)
    np.maximum.at(highest, group, values)
    return np.stack([mean, deviation, lowest, highest, np.log1p(size)], axis=1, dtype=np.float32)[group]


def dense_centres(features: Tensor, relation: Tensor, relations: int) -> Tensor:
    """p_r: [relations, 16]. A mean in which outliers count little, by a Gaussian kernel of median width."""

    def weighted_mean(weight: Tensor) -> Tensor:
        totals = features.new_zeros(relations, features.shape[1]).index_add_(0, relation, features * weight[:, None])
        return totals / relation.bincount(weight, relations).clamp(min=1e-12)[:, None]

    distance = (features - weighted_mean(features.new_ones(len(features)))[relation]).square_().sum(1)
    # A float that is not negative sorts as its bits do, so one integer sort orders by relation, then distance.
    order = (relation << 32 | distance.view(torch.int32)).argsort()
    size = relation.bincount(minlength=relations)
    median = distance[order[(size.cumsum(0) - size // 2 - 1)[relation]]]
    return weighted_mean(torch.exp(-distance / (2 * median + 1e-12)))
