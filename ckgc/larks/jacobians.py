"""How a prompt's final state moves with the subject's early state."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from ckgc.backbone.model import Backbone
from ckgc.larks.distraction import Located


class Linearised(NamedTuple):
    subjects: Tensor
    """[prompts, width]: s."""
    finals: Tensor
    """[prompts, width]: F(s)."""
    slopes: Tensor
    """[prompts, directions, width]: J v for each direction v."""


def linearise(backbone: Backbone, prompts: Sequence[Located], layer: int, directions: Tensor) -> Linearised:
    """The Jacobian's products with `directions` [k, width]; the identity gives the whole Jacobian.

    Tokens before the subject's last cannot depend on its state, so they run once into a cache. A product
    J v is the derivative of the backward pass, which also works for 4-bit layers, as forward mode does not.
    """
    before, before_mask = backbone.padded([tokens[:last] for tokens, last in prompts], "left")
    rest, rest_mask = backbone.padded([tokens[last:] for tokens, last in prompts], "right")
    mask = torch.cat([before_mask, rest_mask], 1)
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    model, cut = backbone.model.base_model, before.shape[1]
    with torch.no_grad():
        cache = model(before, attention_mask=before_mask, position_ids=positions[:, :cut], use_cache=True).cache

    subjects = []

    def watch(hidden: Tensor) -> Tensor:
        subjects.append(hidden[:, 0].detach().requires_grad_())
        return torch.cat([subjects[0][:, None], hidden[:, 1:]], 1)

    # Only the plain attention formula has a second derivative.
    with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH), backbone.intercepted(layer, watch):
        states = model(
            rest, attention_mask=mask, position_ids=positions[:, cut:], cache=cache, use_cache=True
        ).last_hidden_state
        finals = states[torch.arange(len(prompts)), rest_mask.sum(1) - 1]
        cotangent = torch.zeros_like(finals, requires_grad=True)
        (pulled,) = torch.autograd.grad(finals, subjects, cotangent, create_graph=True)

    def product(direction: Tensor) -> Tensor:
        return torch.autograd.grad(pulled, cotangent, direction.expand_as(pulled), retain_graph=True)[0]

    at_once = max(backbone.plan.token_budget // rest.numel(), 1)
    slopes = torch.vmap(product, out_dims=1, chunk_size=at_once)(directions.to(pulled))
    return Linearised(*(each.detach().float().cpu() for each in (subjects[0], finals, slopes)))
