"""What was elicited and what was learned on top of it: enough to predict without the LM."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ckgc.retrieve.scorers import Tensors


@dataclass(frozen=True)
class Knowledge:
    """`tensors` holds:

    states       [entities, width], standardised, fp16
    coordinates  [entities, k + 1]: λ_corr times each state's place along the basis, and a 1
    maps         [directed relations, k + 1, width]; 0 for a relation without training facts so far
    centre, spread, basis: fixed in session 0
    adapter.*    the learned linear maps
    eta
    """

    tensors: Tensors

    @classmethod
    def restored(cls, tensors: Tensors, device: torch.device) -> "Knowledge":
        return cls({name: tensor.to(device) for name, tensor in tensors.items()})

    def objects(self, queries: Tensor) -> Tensor:
        """e_ent, [n, dim]: the LM's guess at each query's answer, in the retriever's space."""
        maps = self.tensors["maps"]
        rows = queries[:, 1:2] * maps.shape[1] + torch.arange(maps.shape[1], device=maps.device)
        # Each query's own map times its coordinates, without copying a map per query.
        sentences = F.embedding_bag(
            rows, maps.flatten(0, 1), mode="sum", per_sample_weights=self.tensors["coordinates"][queries[:, 0]]
        )
        width = maps.shape[2]
        return F.linear(
            F.layer_norm(sentences, [width]) / width**0.5, self.tensors["adapter.weight"], self.tensors["adapter.bias"]
        ).float()

    def guide(self, eta: float | None) -> Callable[[Tensor, Tensor], Tensor] | None:
        share = float(self.tensors["eta"]) if eta is None else eta
        if share == 1 or "maps" not in self.tensors:
            return None
        return lambda queries, vectors: self.objects(queries).lerp_(vectors, share)
