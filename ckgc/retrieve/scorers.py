"""Scoring functions. Each turns an entity and a relation into a query vector, and names its match."""

import math
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from ckgc.parts import Tensors
from ckgc.retrieve.matches import Distance, Dot, Match
from ckgc.settings import RetrieverSettings


class Scorer:
    match: ClassVar[Match]

    def __init__(self, settings: RetrieverSettings) -> None:
        self.settings = settings

    def new_rows(self, table: str, count: int, generator: torch.Generator) -> Tensor:
        return torch.randn(count, self.settings.dim, generator=generator).mul_(self.settings.init_scale)

    def new_network(self, generator: torch.Generator) -> Tensors:
        """Weights that belong to no row."""
        return {}

    def compose(self, entities: Tensor, relations: Tensor, weights: Tensors) -> Tensor:
        """[n, dim] rows to [n, dim] query vectors."""
        raise NotImplementedError

    def relation_between(self, entities: Tensor, answers: Tensor) -> Tensor | None:
        """The relation row that would best lead from each entity to its answer, if there is a formula."""
        return None

    def n3_gradient(self, table: str, rows: Tensor) -> Tensor:
        """A third of the gradient of Σ |x|³."""
        return rows.abs().mul_(rows)

    def prepare(self, rows: Tensor) -> Tensor:
        if not self.settings.normalize:
            return rows
        return rows * (rows * rows).sum(1, keepdim=True).clamp(min=1e-24).rsqrt()

    def query(self, entities: Tensor, relations: Tensor, weights: Tensors) -> Tensor:
        return self.compose(self.prepare(entities), self.prepare(relations), weights)


class DistMult(Scorer):
    match = Dot()

    def compose(self, entities: Tensor, relations: Tensor, weights: Tensors) -> Tensor:
        return entities * relations

    def relation_between(self, entities: Tensor, answers: Tensor) -> Tensor:
        return entities * answers


def _complex(rows: Tensor) -> Tensor:
    return torch.view_as_complex(rows.unflatten(1, (-1, 2)))


def _real(rows: Tensor) -> Tensor:
    return torch.view_as_real(rows).flatten(1)


class ComplEx(Scorer):
    """Real and imaginary parts alternate, so that a complex product is one pass over memory."""

    match = Dot()

    def compose(self, entities: Tensor, relations: Tensor, weights: Tensors) -> Tensor:
        return _real(_complex(entities) * _complex(relations))

    def relation_between(self, entities: Tensor, answers: Tensor) -> Tensor:
        return _real(_complex(entities).conj() * _complex(answers))

    def n3_gradient(self, table: str, rows: Tensor) -> Tensor:
        numbers = _complex(rows)
        # z z̄ = (|z|², 0), whose root is (|z|, 0): all contiguous, and far quicker than abs().
        moduli = _real(numbers.conj_physical().mul_(numbers)).abs_().sqrt_()
        return _real(_complex(moduli).mul_(numbers))


class TransE(Scorer):
    match = Distance(modulus=False)

    def compose(self, entities: Tensor, relations: Tensor, weights: Tensors) -> Tensor:
        return entities + relations

    def relation_between(self, entities: Tensor, answers: Tensor) -> Tensor:
        return answers - entities


class RotatE(Scorer):
    """A relation row holds dim / 2 phases, stored small so that one learning rate suits both tables."""

    match = Distance(modulus=True)
    RADIANS_PER_UNIT = 10.0

    def new_rows(self, table: str, count: int, generator: torch.Generator) -> Tensor:
        if table == "entity":
            return super().new_rows(table, count, generator)
        turns = torch.rand(count, self.settings.dim // 2, generator=generator) - 0.5
        return turns * (2 * math.pi / self.RADIANS_PER_UNIT)

    def compose(self, entities: Tensor, relations: Tensor, weights: Tensors) -> Tensor:
        phases = relations * self.RADIANS_PER_UNIT
        cos, sin = phases.cos(), phases.sin()
        real, imaginary = entities.chunk(2, 1)
        return torch.cat(
            [torch.addcmul(real * cos, imaginary, sin, value=-1), torch.addcmul(real * sin, imaginary, cos)], 1
        )

    def query(self, entities: Tensor, relations: Tensor, weights: Tensors) -> Tensor:
        return self.compose(self.prepare(entities), relations, weights)

    def n3_gradient(self, table: str, rows: Tensor) -> Tensor:
        return super().n3_gradient(table, rows) if table == "entity" else torch.zeros_like(rows)


class ConvE(Scorer):
    """Layer norms stand in for batch norms, whose running moments would drift from session to session."""

    match = Dot()
    CHANNELS = 8

    def new_network(self, generator: torch.Generator) -> Tensors:
        dim, features = self.settings.dim, 2 * self.CHANNELS * self.settings.dim
        return {
            "network.filters": torch.randn(self.CHANNELS, 1, 3, 3, generator=generator) / 3,
            "network.filter_bias": torch.zeros(self.CHANNELS),
            "network.projection": torch.randn(dim, features, generator=generator) / math.sqrt(features),
        }

    def compose(self, entities: Tensor, relations: Tensor, weights: Tensors) -> Tensor:
        dim = self.settings.dim
        width = max(side for side in range(1, math.isqrt(dim) + 1) if dim % side == 0)
        # Alternating the two pictures' lines lets every filter position see both.
        lines = [F.layer_norm(rows, [dim]).view(len(rows), -1, width) for rows in (entities, relations)]
        picture = torch.stack(lines, 2).view(len(entities), 1, -1, width)
        features = F.conv2d(picture, weights["network.filters"], weights["network.filter_bias"], padding=1).relu()
        return F.layer_norm(F.linear(features.flatten(1), weights["network.projection"]).float(), [dim]).relu()


SCORERS: dict[str, type[Scorer]] = {
    "complex": ComplEx,
    "distmult": DistMult,
    "transe": TransE,
    "rotate": RotatE,
    "conve": ConvE,
}
