"""Algorithm A3: a warm-up, then training with Session-EWC and orthogonal gradient projection."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from ckgc.arrays import Ids
from ckgc.backbone.packing import Tokens
from ckgc.errors import DivergedError
from ckgc.hashing import random_for, seed_for
from ckgc.rerank.lora import stability
from ckgc.rerank.lora.adapters import SCHEMA, SESSION, Factors
from ckgc.rerank.lora.judge import Judge, ahead
from ckgc.rerank.lora.stability import Flat
from ckgc.settings import RerankerSettings
from ckgc.terminal import track

MOST_WARMUP = 0.3
"""Of a session's steps. Else λ_ewc would do nothing in a short session."""
MAX_GRADIENT_NORM = 1.0


@dataclass
class AdapterTrainer:
    """Trains the attached adapters in place."""

    judge: Judge
    live: dict[str, Factors]
    settings: RerankerSettings
    queries: Ids
    candidates: Ids
    """[n, 1 + negatives], the answer first."""
    seed: int
    losses: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.session = self.live.get(SESSION, {})
        # The Schema-LoRA's B is its basis, and stays frozen.
        groups: list[dict[str, Any]] = [
            {"params": [a for a, _ in self.live.get(SCHEMA, {}).values()], "lr": self.settings.schema_learning_rate},
            {
                "params": [factor for pair in self.session.values() for factor in pair],
                "lr": self.settings.learning_rate,
            },
        ]
        self.parameters = [parameter.requires_grad_() for group in groups for parameter in group["params"]]
        self.optimizer = torch.optim.Adam(groups, fused=True)
        self.generator = torch.Generator().manual_seed(seed_for(self.seed, "dropout"))

    def train(self, history: Flat) -> Flat:
        """Returns the gradient history with this session merged in."""
        settings, random = self.settings, random_for(self.seed, "batches")
        count, size = len(self.queries), settings.batch_size
        orders = (random.permutation(count) for _ in range(settings.epochs))
        batches = [order[start : start + size] for order in orders for start in range(0, count, size)]
        warmup = min(settings.warmup_steps, math.ceil(MOST_WARMUP * len(batches)))
        history = {path: basis.to(self.judge.backbone.device) for path, basis in history.items()}

        with self.judge.backbone.training():
            for batch in self._tokenised(batches[:warmup], "warm-up"):
                self._backward(batch)
                self._step()
            reference = stability.values(self.session)
            stiffness = self._stiffness(batches[:warmup][-settings.gradient_batches :])
            for batch in self._tokenised(batches[warmup:], "training"):
                self._backward(batch)
                stability.stabilise(self.session, reference, stiffness, history)
                self._step()
            sampled = batches[: min(warmup, settings.gradient_batches, settings.history_rank)]
            return stability.merged_history(
                history, list(self._gradients(sampled, "gradient history")), settings.history_rank
            )

    def _stiffness(self, batches: list[Ids]) -> Flat:
        """λ_ewc times the diagonal Fisher information."""
        total: Flat = {}
        for sample in self._gradients(batches if self.settings.lambda_ewc else [], "Fisher information"):
            total = {path: gradient.square_().add_(total.get(path, 0)) for path, gradient in sample.items()}
        return {path: squares * (self.settings.lambda_ewc / len(batches)) for path, squares in total.items()}

    def _gradients(self, batches: list[Ids], description: str) -> Iterator[Flat]:
        for batch in self._tokenised(batches if self.session else [], description):
            self.judge.backward(batch, self.parameters)
            yield stability.gradients(self.session)

    def _tokenised(self, batches: list[Ids], description: str) -> Iterator[list[list[Tokens]]]:
        tokenised = ahead(lambda rows: self.judge.tokenise(self.queries[rows], self.candidates[rows]), batches)
        return (batch for _, batch in zip(track(batches, f"Adapters: {description}"), tokenised, strict=True))

    def _backward(self, batch: list[list[Tokens]]) -> None:
        with self._dropout():
            self.losses.append(self.judge.backward(batch, self.parameters))
        if not np.isfinite(self.losses[-1]):
            raise DivergedError(f"The reranker's loss is {self.losses[-1]}. Lower reranker.learning_rate.")

    def _step(self) -> None:
        torch.nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM, foreach=True)
        self.optimizer.step()

    @contextmanager
    def _dropout(self) -> Iterator[None]:
        """Drop the same input features of an adapter for all of a step's tokens, by zeroing columns of its A.

        That costs no pass over activations, and the result does not depend on how the step is packed or split.
        """
        keep = 1 - self.settings.dropout
        dropped = [a for factors in self.live.values() for a, _ in factors.values()]
        masks = [((torch.rand(a.shape[1], generator=self.generator) < keep) / keep).to(a.device) for a in dropped]
        whole = [a.data for a in dropped]
        for a, mask in zip(dropped, masks, strict=True):
            a.data = a.data * mask
        yield
        for a, mask, data in zip(dropped, masks, whole, strict=True):
            a.data = data
            if a.grad is not None:
                a.grad *= mask
