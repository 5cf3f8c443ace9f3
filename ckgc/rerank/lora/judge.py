"""Scoring candidates with the backbone, in passes that fit its memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import torch
import torch.nn.functional as F

from ckgc.arrays import Floats, Ids
from ckgc.backbone.model import Backbone
from ckgc.backbone.packing import Tokens, Tree
from ckgc.errors import UserError
from ckgc.rerank.lora.prompts import Prompts
from ckgc.terminal import track

Item = TypeVar("Item")
Result = TypeVar("Result")

PROMPTS_PER_CHUNK = 4096
SMALLEST_BUDGET = 32


def ahead(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map`, with the next result made in a thread while the caller uses this one."""
    with ThreadPoolExecutor(1) as pool:
        pending = None
        for item in items:
            upcoming = pool.submit(work, item)
            if pending:
                yield pending.result()
            pending = upcoming
        if pending:
            yield pending.result()


class Judge:
    def __init__(self, backbone: Backbone, prompts: Prompts) -> None:
        self.backbone, self.prompts = backbone, prompts
        self.token_budget = backbone.plan.token_budget

    def tokenise(self, queries: Ids, candidates: Ids) -> list[list[Tokens]]:
        """For each query, a prompt per candidate."""
        tokens = iter(self.backbone.encode(self.prompts.write(queries, candidates)))
        return [[next(tokens) for _ in range(count)] for count in (candidates >= 0).sum(1)]

    @torch.no_grad()
    def scores(self, queries: Ids, candidates: Ids) -> Floats:
        """[n, k]; 0 in an empty place."""
        scores = np.zeros(candidates.shape, np.float32)
        order = np.lexsort(queries.T)  # Queries of one relation share its text.
        order = order[(candidates[order] >= 0).any(1)]
        step = max(PROMPTS_PER_CHUNK // candidates.shape[1], 1)
        chunks = [order[start : start + step] for start in range(0, len(order), step)]
        tokenised = ahead(lambda rows: _flat(self.tokenise(queries[rows], candidates[rows])), chunks)
        for rows, prompts in zip(track(chunks, "Reranking"), tokenised, strict=True):
            owner, place = np.nonzero(candidates[rows] >= 0)
            scores[rows[owner], place] = self._within_memory(self._score, prompts).cpu().numpy()
        return scores

    def backward(self, batch: list[list[Tokens]], parameters: Sequence[torch.Tensor]) -> float:
        """Set the gradients of the mean softmax loss, where each query's first prompt has its answer."""

        def accumulate(batch: list[list[Tokens]]) -> float:
            for parameter in parameters:
                parameter.grad = None
            total = 0.0
            for piece in self._pieces(batch):
                scores = self._score(_flat(piece)).split([len(query) for query in piece])
                padded = torch.nn.utils.rnn.pad_sequence(list(scores), batch_first=True, padding_value=-torch.inf)
                loss = -F.log_softmax(padded, 1)[:, 0].sum() / len(batch)
                loss.backward()
                total += loss.item()
            return total

        return self._within_memory(accumulate, batch)

    def _score(self, prompts: list[Tokens]) -> torch.Tensor:
        return self.backbone.scores(self.backbone.pack(prompts, self.token_budget))

    def _pieces(self, batch: list[list[Tokens]]) -> Iterator[list[list[Tokens]]]:
        """Runs of whole queries within the token budget: a softmax cannot be split."""
        piece: list[list[Tokens]] = []
        used = 0
        for query in sorted(batch, key=lambda prompts: list(prompts[0])):
            size = Tree(query).size
            if piece and used + size > self.token_budget:
                yield piece
                piece, used = [], 0
            piece.append(query)
            used += size
        yield piece

    def _within_memory(self, work: Callable[[Item], Result], item: Item) -> Result:
        while self.token_budget >= SMALLEST_BUDGET:
            try:
                return work(item)
            except torch.OutOfMemoryError:
                self.token_budget //= 2
        raise UserError(
            "The backbone ran out of memory on a single query. Lower reranker.negatives or reranker.max_name_length, "
            "or set backbone.checkpointing=true or backbone.quantize=nf4."
        )


def _flat(queries: Iterable[list[Tokens]]) -> list[Tokens]:
    return [prompt for query in queries for prompt in query]
