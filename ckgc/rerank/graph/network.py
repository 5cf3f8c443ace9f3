"""A small network that turns a candidate's features into a correction of the retriever's score."""

import json
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ckgc.hardware import has_bf16
from ckgc.rerank.ranks import Placed
from ckgc.terminal import track

WIDTH = 96
BATCH = 64
EPOCHS = 4
FEWEST_STEPS = 300
LEARNING_RATE = 0.008
CHECKED_SHARE = 0.1


class Network(nn.Module):
    mean: Tensor
    spread: Tensor

    def __init__(self, features: int, relations: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))
        self.first, self.second, self.last = nn.Linear(features, WIDTH), nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 1)
        self.by_relation = nn.Parameter(torch.zeros(relations, WIDTH))
        nn.init.zeros_(self.last.weight)  # It starts as the retriever.

    def forward(self, features: Tensor, relations: Tensor) -> Tensor:
        """[n, k, features] and [n] to [n, k]."""
        hidden = self.first((features - self.mean) / self.spread)
        hidden = hidden.add_(self.by_relation.index_select(0, relations)[:, None].to(hidden.dtype)).relu_()
        return features[..., 0] + self.last(self.second(hidden).relu_()).squeeze(2)

    def to_text(self) -> str:
        return json.dumps({name: tensor.tolist() for name, tensor in self.state_dict().items()})

    @classmethod
    def from_text(cls, text: str) -> "Network":
        weights = {name: torch.tensor(values) for name, values in json.loads(text).items()}
        network = cls(len(weights["mean"]), len(weights["by_relation"]))
        network.load_state_dict(weights)
        return network.requires_grad_(False)


def fit(features: Tensor, placed: Placed, relations: int, seed: int) -> Network | None:
    """Softmax over each answer and its rivals. None unless it beats the retriever on windows that it did not see."""
    slots, asked = torch.from_numpy(placed.slots), torch.from_numpy(placed.windows.queries[:, 1])
    answers, left_out = (
        torch.from_numpy(placed.is_answer.argmax(1)),
        torch.from_numpy(~(placed.rivals | placed.is_answer)),
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = Network(features.shape[2], relations)
        checked = torch.rand(len(features)) < CHECKED_SHARE
        training = (~checked[slots]).nonzero()[:, 0]
        epochs = max(EPOCHS, math.ceil(FEWEST_STEPS * BATCH / len(training)))
        batches = [batch for _ in range(epochs) for batch in training[torch.randperm(len(training))].split(BATCH)]
    sample = features[:: len(features) // 1000 + 1].flatten(0, 1)
    network.mean, network.spread = sample.mean(0), sample.std(0).clamp(min=0.1)

    layers = [weight for weight in network.parameters() if weight is not network.by_relation]
    optimizer = torch.optim.AdamW(layers, weight_decay=0.03, fused=True)
    optimizer.add_param_group({"params": [network.by_relation], "weight_decay": 0.3})
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, LEARNING_RATE, total_steps=len(batches), pct_start=0.1, cycle_momentum=False
    )
    bf16 = has_bf16(features.device)
    for batch in track(batches, "Fitting the graph reranker"):
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            scores = network(features.index_select(0, slots[batch]), asked[slots[batch]])
        optimizer.zero_grad()
        F.cross_entropy(scores.masked_fill(left_out[batch], -torch.inf), answers[batch]).backward()
        optimizer.step()
        schedule.step()

    scores = torch.from_numpy(placed.windows.scores.copy())
    scores[checked] = network.requires_grad_(False)(features[checked], asked[checked])
    return network if np.sum(1 / placed.ranks(scores.numpy()) - 1 / placed.ranks(placed.windows.scores)) > 0 else None
