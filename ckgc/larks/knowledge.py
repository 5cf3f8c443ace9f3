"""What was elicited and what was learned on top of it: enough to predict without the LM."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ckgc.errors import UserError
from ckgc.larks import name_scorer
from ckgc.parts import Tensors
from ckgc.retrieve.model import Model
from ckgc.settings import RetrieverSettings, Settings


@dataclass(frozen=True)
class Knowledge:
    """`tensors` holds:

    states       [entities, width], standardised, fp16
    coordinates  [entities, k + 1]: λ_corr times each state's place along the basis, and a 1
    maps         [directed relations, k + 1, width]; 0 for a relation without training facts so far
    centre, spread, basis: fixed in session 0
    adapter.*    the learned linear maps
    names.*      the name scorer
    fitted       η and the name scorer's weight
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

    def model(self, settings: RetrieverSettings, weights: Tensors, eta: float, partner: Model | None) -> Model:
        """The retriever with η's share of the query vector, and with the name scorer as its `partner`."""

        def guide(queries: Tensor, vectors: Tensor) -> Tensor:
            return self.objects(queries).lerp_(vectors, eta)

        return Model(settings, weights, guide if eta < 1 and "maps" in self.tensors else None, partner)

    def chosen_model(self, settings: Settings, weights: Tensors) -> Model:
        """With η and the name scorer's weight as set, or else as fitted."""
        guidance, (eta, name_weight) = settings.guidance, self.tensors["fitted"].tolist()
        eta = eta if guidance.eta is None else guidance.eta
        name_weight = name_weight if guidance.name_weight is None else guidance.name_weight
        if not name_weight:
            return self.model(settings.retriever, weights, eta, None)
        if name_scorer.MAP not in self.tensors:
            raise UserError("This run has no name scorer, since it was trained with guidance.name_weight=0.")
        partner = name_scorer.model(self.tensors, name_scorer.entity_rows(self.tensors), name_weight)
        return self.model(settings.retriever, weights, eta, partner)
