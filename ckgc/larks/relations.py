"""Relation maps: o ≈ λ_corr W_r s + b_r, from the mean Jacobian over a few training facts."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ckgc.arrays import Ids
from ckgc.backbone.model import Backbone
from ckgc.data.facts import Facts
from ckgc.hashing import random_for
from ckgc.larks.distraction import Example, Located
from ckgc.larks.jacobians import linearise
from ckgc.larks.templates import Template
from ckgc.terminal import track

PROMPTS_PER_PASS = 8


def sample_examples(
    facts: Facts, relations: Ids, templates: Sequence[Sequence[Template]], names: Sequence[str], count: int
) -> list[list[Example]]:
    """Up to `count` examples for each of `relations` forwards, then backwards. The data alone seeds the choice."""
    shuffled = random_for("relation examples").permutation(facts)
    shuffled = shuffled[np.argsort(shuffled[:, 1], kind="stable")]
    examples: list[list[Example]] = []
    starts, stops = np.searchsorted(shuffled[:, 1], [relations, relations + 1])
    for start, stop in zip(starts, stops, strict=True):
        pairs = shuffled[start:stop][:count, ::2]
        for ends in (pairs, pairs[:, ::-1]):
            mine = templates[len(examples)]
            # The LM is asked for the object's first token, so a definition after its name only costs time.
            examples.append(
                [Example(names[s], names[o].partition(", ")[0], mine[i % len(mine)]) for i, (s, o) in enumerate(ends)]
            )
    return examples


def relation_maps(
    backbone: Backbone, prompts: Sequence[Sequence[Located]], layer: int, centre: Tensor, directions: Tensor
) -> Tensor:
    """[relations, k + 1, width]: the mean of J v for each direction, then the mean of F(s) − J s.

    s is measured from `centre` along the k `directions`.
    """
    maps = torch.zeros(len(prompts), len(directions) + 1, backbone.width)
    owned = sorted(
        ((relation, each) for relation, mine in enumerate(prompts) for each in mine),
        key=lambda pair: len(pair[1][0]) - pair[1][1],
    )
    for start in track(range(0, len(owned), PROMPTS_PER_PASS), "Eliciting relations"):
        relations, batch = zip(*owned[start : start + PROMPTS_PER_PASS], strict=True)
        subjects, finals, slopes = linearise(backbone, batch, layer, directions)
        offsets = finals[:, None] - ((subjects - centre) @ directions.T)[:, None] @ slopes
        maps.index_add_(0, torch.tensor(relations), torch.cat([slopes, offsets], 1))
    return maps.div_(torch.tensor([len(mine) for mine in prompts])[:, None, None])
