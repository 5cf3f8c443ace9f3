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

WIDTHS = (96, 32)
DIRECT_SCALE = 0.1
RIVALS = 24
"""Drawn for each answer in a step. The whole window takes five times as long, and fits no better."""
BATCH = 128
EPOCHS = 8
FEWEST_STEPS, MOST_STEPS = 150, 2000
LEARNING_RATE = 0.012
CHECKED_SHARE = 0.1


class Network(nn.Module):
    mean: Tensor
    spread: Tensor

    def __init__(self, features: int, relations: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))
        wide, narrow = WIDTHS
        self.first, self.second, self.last = nn.Linear(features, wide), nn.Linear(wide, narrow), nn.Linear(narrow, 1)
        nn.init.zeros_(self.last.weight)  # It starts as the retriever.
        # Each relation has its own bias in the first layer, and its own direct weight on each feature.
        self.by_relation = nn.Parameter(torch.zeros(relations, wide + features))

    def forward(self, features: Tensor, relations: Tensor) -> Tensor:
        """[n, k, features] and [n] to [n, k]."""
        standard = (features - self.mean) / self.spread
        bias, direct = self.by_relation.index_select(0, relations)[:, None].tensor_split([WIDTHS[0]], 2)
        hidden = self.first(standard)
        hidden = self.second(hidden.add_(bias.to(hidden.dtype)).relu_()).relu_()
        return features[..., 0] + (self.last(hidden) + DIRECT_SCALE * (standard @ direct.mT)).squeeze(2)

    def to_text(self) -> str:
        return json.dumps({name: tensor.tolist() for name, tensor in self.state_dict().items()})

    @classmethod
    def from_text(cls, text: str) -> "Network":
        weights = {name: torch.tensor(values) for name, values in json.loads(text).items()}
        network = cls(len(weights["mean"]), len(weights["by_relation"]))
        network.load_state_dict(weights)
        return network.requires_grad_(False)


def draw_rivals(chances: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """[n, RIVALS] places, one from each equal slice of `chances` [n, k], and the log of their importance weights."""
    cumulative = chances.cumsum(1)
    totals = cumulative[:, -1:]
    slices = (torch.arange(RIVALS) + 1 - torch.rand(len(chances), 1, generator=generator)) / RIVALS
    places = torch.searchsorted(cumulative, slices * totals)
    return places, (totals / (RIVALS * chances.gather(1, places))).log()


def fit(features: Tensor, placed: Placed, retrieved: int, relations: int, seed: int) -> Network | None:
    """Softmax over each answer and its rivals. None unless it beats the retriever on windows that it did not see."""
    slots, asked = torch.from_numpy(placed.slots), torch.from_numpy(placed.windows.queries[:, 1])
    answers, place = torch.from_numpy(placed.is_answer.argmax(1)), torch.arange(features.shape[1])
    # A rival is likelier to matter the higher it stands among the retrieved candidates, or among the proposed ones.
    chances = torch.from_numpy(placed.rivals) / torch.where(place < retrieved, place + 4, 2 * (place - retrieved) + 10)
    generator = torch.Generator().manual_seed(seed)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = Network(features.shape[2], relations)
    checked = torch.rand(len(features), generator=generator) < CHECKED_SHARE
    training = (~checked[slots] & chances.any(1)).nonzero()[:, 0]
    if not len(training):
        return None
    steps_per_epoch = math.ceil(len(training) / BATCH)
    epochs = math.ceil(min(max(EPOCHS * steps_per_epoch, FEWEST_STEPS), MOST_STEPS) / steps_per_epoch)
    orders = (training[torch.randperm(len(training), generator=generator)] for _ in range(epochs))
    batches = [batch for order in orders for batch in order.split(BATCH)]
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
        rivals, weights = draw_rivals(chances[batch], generator)
        chosen = slots[batch, None] * len(place) + torch.cat([answers[batch, None], rivals], 1)
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            scores = network(F.embedding(chosen, features.flatten(0, 1)), asked[slots[batch]])
        optimizer.zero_grad()
        (scores + F.pad(weights, (1, 0))).log_softmax(1)[:, 0].mean().neg().backward()
        optimizer.step()
        schedule.step()

    scores = torch.from_numpy(placed.windows.scores.copy())
    scores[checked] = network.requires_grad_(False)(features[checked], asked[checked])
    return network if np.sum(1 / placed.ranks(scores.numpy()) - 1 / placed.ranks(placed.windows.scores)) > 0 else None
