"""Compiled walks over the graph. They share a file because numba's cache does not see changes in another.

A path's kind is its relations as digits in base (directed relations + 1). Paths never revisit an entity,
so the only path that uses the fact (h, r, t) is that fact itself, and its kind never counts for r.
"""

from typing import Any

import numba
import numpy as np

from ckgc.rerank.graph.index import Graph

Array = np.ndarray
compiled: Any = numba.njit(cache=True, nogil=True, error_model="numpy")

MAX_HOPS = 4
MAX_PATHS = 2500
MAX_FAN_OUT = 128
"""A step with more targets than this says little about any of them."""
MAX_GROUPS = 256
SAMPLE = 40
"""How many of an entity's edges, or of a group's members, stand for all."""
UNSEEN_MISSES = 5.0
"""Added to a rule's paths, so that two lucky hits are not certainty."""

ENTITY, PARENT, KIND, HOPS, FAN_OUT, COLUMNS = range(6)
# What the paths to one entity add up to. The best confidence of each length follows from BY_HOPS on.
EVIDENCE, BEST, SECOND, RULES, PATHS, LINKS, DIFFUSION, BY_HOPS = range(8)
PATH_FEATURES = BY_HOPS + MAX_HOPS
# Each of these starts a best, a second best and a sum.
PEERS, CO_ASKERS, LIKE_ANSWERS = range(PATH_FEATURES, PATH_FEATURES + 9, 3)
TYPICAL, COMMON, TIMES_ANSWER, KNOWN_ANSWERS = range(LIKE_ANSWERS + 3, LIKE_ANSWERS + 7)
FEATURES = KNOWN_ANSWERS + 1


@compiled
def _groups(graph: Graph, entity: int) -> range:
    first = graph.entity_groups[entity]
    return range(first, min(graph.entity_groups[entity + 1], first + MAX_GROUPS))


@compiled
def _size(graph: Graph, group: int) -> int:
    return graph.group_starts[group + 1] - graph.group_starts[group]


@compiled
def _spread(start: int, stop: int) -> range:
    return range(start, stop, (stop - start) // (SAMPLE + 1) + 1)


@compiled
def _members(graph: Graph, group: int) -> range:
    return _spread(graph.group_starts[group], graph.group_starts[group + 1])


@compiled
def _edges(graph: Graph, entity: int) -> range:
    return _spread(graph.group_starts[graph.entity_groups[entity]], graph.group_starts[graph.entity_groups[entity + 1]])


@compiled
def walk(graph: Graph, start: int, paths: Array) -> int:
    """Fill `paths` [MAX_PATHS, COLUMNS] breadth first, and return how many there are. Row 0 is the start.

    Each hop takes the smallest groups that still fit, so a sparse region is walked far and a hub costs no more.
    """
    base = len(graph.relation_starts)
    paths[0] = 0
    paths[0, ENTITY], paths[0, FAN_OUT] = start, 1
    frontier, count = 0, 1
    wanted = np.empty(MAX_FAN_OUT + 2, np.int64)
    for hops in range(1, MAX_HOPS + 1):
        end = count
        if 2 * (end - frontier) > MAX_PATHS - count and hops > 2:
            break
        wanted[:] = 0
        for path in range(frontier, end):
            for group in _groups(graph, paths[path, ENTITY]):
                wanted[min(_size(graph, group), MAX_FAN_OUT + 1)] += _size(graph, group)
        # The first hop leaves room for the second.
        room, widest = (MAX_PATHS // 4 if hops == 1 else MAX_PATHS - count) - wanted[1], 1
        while widest < MAX_FAN_OUT and wanted[widest + 1] <= room:
            widest += 1
            room -= wanted[widest]
        for path in range(frontier, end):
            here, parent = paths[path, ENTITY], paths[path, PARENT]
            before, earlier = paths[parent, ENTITY], paths[paths[parent, PARENT], ENTITY]
            for group in _groups(graph, here):
                if _size(graph, group) > min(widest, MAX_PATHS - count):
                    continue
                kind = paths[path, KIND] * base + graph.group_relations[group] + 1
                for edge in range(graph.group_starts[group], graph.group_starts[group + 1]):
                    there = graph.neighbours[edge]
                    if there != start and there != here and there != before and there != earlier:
                        paths[count, ENTITY], paths[count, PARENT], paths[count, KIND] = there, path, kind
                        paths[count, HOPS], paths[count, FAN_OUT] = hops, paths[path, FAN_OUT] * _size(graph, group)
                        count += 1
        frontier = end
    return count


@compiled
def learn_rules(graph: Graph, relation: int, groups: Array) -> tuple[Array, Array]:
    """The kinds of path, sorted, that led to the answers of these groups at least twice, and how often they do."""
    paths, is_answer = np.empty((MAX_PATHS, COLUMNS), np.int64), np.zeros(len(graph.entity_groups), np.bool_)
    # A kind's paths in the low half of its tally, and its hits in the high half.
    tallies = numba.typed.Dict.empty(numba.int64, numba.int64)
    for group in groups:
        answers = graph.neighbours[graph.group_starts[group] : graph.group_starts[group + 1]]
        is_answer[answers] = True
        count, tally = walk(graph, graph.group_entities[group], paths), 0
        for path in range(1, count):
            tally += 1 + is_answer[paths[path, ENTITY]] * 2**32
            if path + 1 == count or paths[path + 1, KIND] != paths[path, KIND]:
                tallies[paths[path, KIND]] = tallies.get(paths[path, KIND], 0) + tally
                tally = 0
        is_answer[answers] = False
    kinds = np.sort(np.array([kind for kind, tally in tallies.items() if tally >> 32 >= 2 and kind != relation + 1]))
    return kinds, np.array(
        [(tallies[kind] >> 32) / (tallies[kind] % 2**32 + UNSEEN_MISSES) for kind in kinds], np.float32
    )


@compiled
def confidences_of(paths: Array, count: int, kinds: Array, confidences: Array, out: Array) -> None:
    value = 0.0
    for path in range(1, count):
        if paths[path, KIND] != paths[path - 1, KIND]:
            at = np.searchsorted(kinds, paths[path, KIND])
            value = confidences[at] if at < len(kinds) and kinds[at] == paths[path, KIND] else 0.0
        out[path] = value


@compiled
def _find_group(graph: Graph, entity: int, relation: int) -> int:
    start, stop = graph.entity_groups[entity], graph.entity_groups[entity + 1]
    at = start + np.searchsorted(graph.group_relations[start:stop], relation)
    return at if at < stop and graph.group_relations[at] == relation else -1


@compiled
def propose(graph: Graph, relation: int, kinds: Array, confidences: Array, entities: Array, out: Array) -> None:
    """For each query entity, the entities with the most evidence that are not known answers."""
    paths, values = np.empty((MAX_PATHS, COLUMNS), np.int64), np.empty(MAX_PATHS, np.float32)
    evidence, best = np.zeros(len(graph.entity_groups), np.float32), np.empty(out.shape[1], np.float32)
    for query in range(len(entities)):
        count = walk(graph, entities[query], paths)
        confidences_of(paths, count, kinds, confidences, values)
        for path in range(1, count):
            evidence[paths[path, ENTITY]] += values[path]
        known = _find_group(graph, entities[query], relation)
        if known >= 0 and _size(graph, known) <= MAX_PATHS:
            evidence[graph.neighbours[graph.group_starts[known] : graph.group_starts[known + 1]]] = 0
        best[:] = 0
        for path in range(1, count):
            entity, place = paths[path, ENTITY], len(best) - 1
            if evidence[entity] > best[place]:
                while place and evidence[entity] > best[place - 1]:
                    best[place], out[query, place] = best[place - 1], out[query, place - 1]
                    place -= 1
                best[place], out[query, place] = evidence[entity], entity
            evidence[entity] = 0


@compiled
def _keep(features: Array, slot: int, first: int, value: float) -> None:
    """Update a best, a second best and a sum."""
    features[slot, first + 1] = max(features[slot, first + 1], min(features[slot, first], value))
    features[slot, first] = max(features[slot, first], value)
    features[slot, first + 2] += value


@compiled
def _path_features(paths: Array, count: int, relation: int, values: Array, slots: Array, features: Array) -> None:
    for path in range(1, count):
        slot, value = slots[paths[path, ENTITY]], values[path]
        if slot >= 0 and paths[path, KIND] != relation + 1:
            row = features[slot]
            row[LINKS] += paths[path, HOPS] == 1
            row[DIFFUSION] += 10 * values[path] / paths[path, FAN_OUT]
            row[PATHS] += 1
            row[RULES] += value > 0
            row[EVIDENCE] += value
            if value != row[BEST]:  # Another path of the same kind is no second reason.
                row[SECOND] = max(row[SECOND], min(row[BEST], value))
            row[BEST] = max(row[BEST], value)
            row[BY_HOPS + paths[path, HOPS] - 1] = max(row[BY_HOPS + paths[path, HOPS] - 1], value)


@compiled
def _peer_features(
    graph: Graph, entity: int, relation: int, asks: Array, slots: Array, votes: Array, features: Array
) -> None:
    """For each edge of the query entity: what the entities that share it answer to the same relation."""
    for edge in _edges(graph, entity):
        same_relation, peers = graph.edge_relations[edge] == relation, 0
        votes[:] = 0
        for member in _members(graph, graph.sharers[edge]):
            peer = graph.neighbours[member]
            if peer != entity and asks[peer] >= 0:
                peers += 1
                for answer in _members(graph, asks[peer]):
                    votes[slots[graph.neighbours[answer]]] += 1
        if same_relation:
            votes[slots[graph.neighbours[edge]]] = 0
        for slot in range(len(features) if peers else 0):
            if votes[slot]:
                _keep(features, slot, CO_ASKERS if same_relation else PEERS, votes[slot] / (peers + 2))


@compiled
def _likeness_features(
    graph: Graph, entity: int, known: int, candidates: Array, shared: Array, near: Array, features: Array
) -> None:
    """For each edge of a candidate: how many of its sharers are known answers, or reach the query entity."""
    start, stop = (graph.group_starts[known], graph.group_starts[known + 1]) if known >= 0 else (0, 0)
    answers = graph.neighbours[start:stop]
    sampled = answers[:: len(answers) // (SAMPLE + 1) + 1]
    for sign in (1, -1):  # Mark, use the marks, then take them away again.
        for answer in sampled:
            for edge in _edges(graph, answer):
                shared[graph.sharers[edge]] += sign * (graph.sharers[edge] != known)
        for edge in _edges(graph, entity):
            near[graph.neighbours[edge]] += sign
        for slot in range(len(candidates) if sign == 1 else 0):
            if candidates[slot] < 0:
                continue
            itself = np.any(sampled == candidates[slot])
            for edge in _edges(graph, candidates[slot]):
                group = graph.sharers[edge]
                if shared[group] > itself:
                    others = shared[group] - itself
                    likeness = others * len(answers) / len(sampled) / (_size(graph, group) + 2)
                    _keep(features, slot, LIKE_ANSWERS, min(likeness, 1.0))
                    features[slot, TYPICAL] += others / len(sampled) / np.log(2 + _size(graph, group))
                if near[graph.neighbours[edge]]:
                    features[slot, COMMON] += 1 / np.sqrt(_size(graph, group))


@compiled
def describe(
    graph: Graph, relation: int, kinds: Array, confidences: Array, entities: Array, candidates: Array, out: Array
) -> None:
    """Fill `out` [queries, candidates, FEATURES], which starts at 0, for queries of one relation."""
    paths, values = np.empty((MAX_PATHS, COLUMNS), np.int64), np.empty(MAX_PATHS, np.float32)
    size = len(graph.entity_groups)
    # The extra last place of `slots` and `votes` takes what an index of −1 points at.
    slots, asks, near = np.full(size, -1, np.int32), np.full(size, -1, np.int32), np.zeros(size, np.int32)
    votes, shared = np.zeros(candidates.shape[1] + 1, np.float32), np.zeros(len(graph.group_starts), np.int32)
    for group in graph.by_relation[graph.relation_starts[relation] : graph.relation_starts[relation + 1]]:
        asks[graph.group_entities[group]] = group
    for query in range(len(entities)):
        entity, row, mine = entities[query], candidates[query], out[query]
        for slot in range(len(row)):
            slots[row[slot]] = slot
            group = _find_group(graph, max(row[slot], 0), relation ^ 1)
            if group >= 0:
                mine[slot, TIMES_ANSWER] = _size(graph, group)
        if asks[entity] >= 0:
            mine[:, KNOWN_ANSWERS] = _size(graph, asks[entity])
        count = walk(graph, entity, paths)
        confidences_of(paths, count, kinds, confidences, values)
        _path_features(paths, count, relation, values, slots, mine)
        _peer_features(graph, entity, relation, asks, slots, votes, mine)
        _likeness_features(graph, entity, asks[entity], row, shared, near, mine)
        slots[row] = -1
