"""Losses per query, from the answer's score [n] and the negatives' scores [n, K]."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


class _LogSumExp(torch.autograd.Function):
    """One fused softmax gives both the value and the gradient. `torch.logsumexp` makes seven passes."""

    @staticmethod
    def forward(context: Any, scores: Tensor) -> Tensor:
        context.shares = scores.softmax(1)
        return scores.amax(1).float() - context.shares.amax(1).float().log()

    @staticmethod
    def backward(context: Any, weights: Tensor) -> Tensor:
        return context.shares.mul_(weights[:, None].to(context.shares.dtype))


def softmax(answer: Tensor, negatives: Tensor) -> Tensor:
    return F.softplus(_LogSumExp.apply(negatives) - answer)


def margin(answer: Tensor, negatives: Tensor, gap: float) -> Tensor:
    """A hinge against the negatives' mean, as in the continual embedding papers."""
    return F.relu(gap - answer + negatives.float().mean(1))


def adversarial(answer: Tensor, negatives: Tensor, gap: float) -> Tensor:
    """Negative sampling, with the harder negatives weighing more."""
    hardness = negatives.detach().softmax(1)
    return F.softplus(-gap - answer) + (hardness * F.softplus(gap + negatives)).sum(1)
