"""Ranking among all entities: an answer's filtered rank, and a query's best candidates."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ckgc.arrays import Floats, Ids
from ckgc.data.answers import Answers
from ckgc.data.facts import query_keys
from ckgc.errors import DivergedError
from ckgc.terminal import track

Score = Callable[[Tensor, int], Tensor]
"""(queries [n, 2], how many of the entities) to scores [n, entities], in a tensor that may be overwritten."""

MAX_CHUNK = 512
"""Queries per product. More are no faster."""
CACHED_SCORES = 2**19
"""Scores that stay in a CPU's cache over the few passes that count them."""


class Ranks(NamedTuple):
    published: Floats
    current: Floats
    answer_scores: Floats


@dataclass(frozen=True)
class Ranker:
    score: Score
    device: torch.device
    memory_mb: int

    def ranks(self, rows: Ids, sessions: Ids, sizes: Ids, known: Answers) -> Ranks:
        """The mean rank of each (entity, directed relation, answer) in the published and the current protocol.

        `sizes` has the number of entities after each session. `known` must hold the rows themselves.

        With every known answer at −∞, the mean rank among N candidates is 1 + (N + Σ sign(s − answer)) / 2,
        so one sum counts both the better candidates and the ties. The published protocol takes the
        sum over its session's entities, and gives back the answers that only later sessions know.
        """
        _, first, slots = np.unique(query_keys(rows), return_index=True, return_inverse=True)
        order = np.argsort(slots, kind="stable")
        bounds = np.unique(np.append(sizes[np.unique(sessions)], sizes[-1]))
        widths = np.diff(bounds, prepend=0).tolist()
        published, current, answer_scores = np.empty((3, len(rows)))
        for chunk, scores in self._chunks(rows[first], int(sizes[-1])):
            mine = order[slice(*np.searchsorted(slots, [chunk.start, chunk.stop], sorter=order))]
            slot, limit = self._tensor(slots[mine] - chunk.start), sizes[sessions[mine]]
            answer = scores[slot, self._tensor(rows[mine, 2])]

            owner, entity = known.of(rows[mine], start=sessions[mine] + 1)
            owners, entities = (self._tensor(each[entity < limit[owner]]) for each in (owner, entity))
            late = scores.take(slot[owners] * scores.shape[1] + entities).sub_(answer[owners]).sign_().add_(1)
            given_back = torch.zeros_like(answer).index_add_(0, owners, late).cpu().numpy()

            self._hide(scores, *known.of(rows[first[chunk]]))
            step = max(CACHED_SCORES // scores.shape[1], 1) if scores.is_cpu else len(scores)
            sums = []
            for some_slots, some_answers in zip(slot.split(step), answer[:, None].split(step), strict=True):
                signs = scores.index_select(0, some_slots).sub_(some_answers).sign_()
                sums.append(torch.stack([part.sum(1) for part in signs.split(widths, 1)], 1))
            totals = torch.cat(sums).cpu().numpy().astype(float).cumsum(1)
            within = totals[np.arange(len(mine)), np.searchsorted(bounds, limit)]
            published[mine] = 1 + (limit + within + given_back) / 2
            current[mine] = 1 + (sizes[-1] + totals[:, -1]) / 2
            answer_scores[mine] = answer.cpu().numpy()
        return Ranks(published, current, answer_scores)

    def best(
        self, queries: Ids, count: int, entities: int, hidden: Answers, stop: int | None = None, also: Ids | None = None
    ) -> tuple[Ids, Floats]:
        """[n, count] candidates and scores, best first, hiding the answers of the sessions before `stop`.

        The entities in `also` [n, m] follow, unless they are hidden or among the best. An empty place
        has the entity −1 and the score −∞.
        """
        also = np.empty((len(queries), 0), np.int64) if also is None else np.where(also < entities, also, -1)
        found = np.hstack([np.full((len(queries), count), -1), also])
        values = np.full(found.shape, -np.inf, np.float32)
        filled = min(count, entities)
        for chunk, scores in self._chunks(queries, entities):
            self._hide(scores, *hidden.of(queries[chunk], stop=stop))
            top_values, top_entities = _top(scores, filled)
            values[chunk, :filled], found[chunk, :filled] = top_values.cpu().numpy(), top_entities.cpu().numpy()
            others = scores.scatter_(1, top_entities, -torch.inf).gather(1, self._tensor(also[chunk].clip(min=0)))
            values[chunk, count:] = np.where(also[chunk] >= 0, others.cpu().numpy(), -np.inf)
        return np.where(np.isfinite(values), found, -1), values

    def _chunks(self, queries: Ids, entities: int) -> Iterator[tuple[slice, Tensor]]:
        step = min(max(self.memory_mb * 2**20 // (4 * entities), 1), MAX_CHUNK)
        for start in track(range(0, len(queries), step), "Ranking"):
            scores = self.score(self._tensor(queries[start : start + step, :2]), entities)
            if not scores.sum().isfinite():
                raise DivergedError("The retriever gave a score that is not finite. Lower retriever.learning_rate.")
            yield slice(start, start + step), scores

    def _hide(self, scores: Tensor, owners: Ids, entities: Ids) -> None:
        scores.view(-1).index_fill_(0, self._tensor(owners * scores.shape[1] + entities), -torch.inf)

    def _tensor(self, array: Ids) -> Tensor:
        return torch.from_numpy(array).to(self.device)


def _top(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(count)`, several times as fast: the best lie in the `count` groups with the best maxima."""
    size = int((scores.shape[1] / count) ** 0.5)
    if size < 3:
        return scores.topk(count)
    groups = scores.shape[1] // size
    best_groups = scores[:, : size * groups].unflatten(1, (size, groups)).amax(1).topk(count, sorted=False).indices
    members = best_groups[:, None] + groups * torch.arange(size, device=scores.device)[:, None]
    leftover = torch.arange(size * groups, scores.shape[1], device=scores.device).expand(len(scores), -1)
    columns = torch.cat([members.flatten(1), leftover], 1)
    values, positions = scores.gather(1, columns).topk(count)
    return values, columns.gather(1, positions)
