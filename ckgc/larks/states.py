"""Entity states: what an early layer holds at the last token of a name."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ckgc.backbone.model import Backbone
from ckgc.terminal import track

NAMES_PER_CHUNK = 2048


def located(backbone: Backbone, prompts: Sequence[tuple[str, str]]) -> list[tuple[list[int], int]]:
    """For each (text up to the end of a name, the rest): the whole prompt's tokens, and where the name's last one is.

    A start token is always added. Many models give position 0 a huge state that says nothing of its token.
    """
    start = backbone.tokenizer.start or [backbone.tokenizer.separator]
    wholes = backbone.tokenizer.encode([named + rest for named, rest in prompts])
    heads = backbone.tokenizer.encode([named for named, _ in prompts])
    # Where the name's end merges with what follows, the first token that differs holds it.
    counts = (min(len(head), _agreeing(head, whole) + 1) for head, whole in zip(heads, wholes, strict=True))
    return [(start + whole, len(start) + count - 1) for whole, count in zip(wholes, counts, strict=True)]


def _agreeing(ours: list[int], theirs: list[int]) -> int:
    return next((at for at, (one, other) in enumerate(zip(ours, theirs, strict=False)) if one != other), len(ours))


@torch.no_grad()
def entity_states(backbone: Backbone, names: Sequence[str], layer: int) -> Tensor:
    """[names, width]. Later tokens and layers cannot change these states, so neither is run."""
    states = [torch.empty(0, backbone.width)]
    for start in track(range(0, len(names), NAMES_PER_CHUNK), "Eliciting entities"):
        prompts = located(backbone, [(name, " is a") for name in names[start : start + NAMES_PER_CHUNK]])
        states.append(backbone.states(backbone.pack([tokens[: last + 1] for tokens, last in prompts]), layer).cpu())
    return torch.cat(states)
