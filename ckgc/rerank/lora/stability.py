"""Session-EWC and orthogonal gradient projection, on a Session-LoRA's flattened layers."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ckgc.rerank.lora.adapters import Factors

Flat = dict[str, Tensor]
"""For each layer, its A and B as one vector; or for a history, such vectors as orthonormal columns."""


def values(factors: Factors) -> Flat:
    return {path: torch.cat([factor.detach().flatten() for factor in pair]) for path, pair in factors.items()}


def gradients(factors: Factors) -> Flat:
    return values(
        {path: (a.grad, b.grad) for path, (a, b) in factors.items() if a.grad is not None and b.grad is not None}
    )


def stabilise(factors: Factors, reference: Flat, stiffness: Flat, history: Flat) -> None:
    """Add the gradient of Σ stiffness · (φ − reference)², then remove what lies in the history's span."""
    now = values(factors)
    for path, gradient in gradients(factors).items():
        if stiffness:
            gradient.addcmul_(stiffness[path], now[path] - reference[path], value=2)
        if history:
            gradient -= history[path] @ (gradient @ history[path])
        for factor, piece in zip(factors[path], gradient.split([each.numel() for each in factors[path]]), strict=True):
            factor.grad = piece.view_as(factor)


def merged_history(history: Flat, samples: Sequence[Flat], rank: int) -> Flat:
    """The dominant directions of the old basis and the new gradients, each counted at unit length."""
    if not samples:
        return history
    merged = {}
    for path in samples[0]:
        new = torch.nn.functional.normalize(torch.stack([sample[path] for sample in samples], 1), dim=0)
        vectors, singular, _ = torch.linalg.svd(
            torch.cat([history[path], new], 1) if history else new, full_matrices=False
        )
        merged[path] = vectors[:, singular > 1e-4][:, :rank].contiguous()
    return merged
