"""A second ComplEx, whose entity rows are a linear map of the entity states. It is ours, not the paper's.

It trains apart from the retriever: beside free rows, which soon memorise every fact, the map would learn nothing.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ckgc.parts import Tensors
from ckgc.retrieve.model import Model
from ckgc.retrieve.objective import Objective
from ckgc.retrieve.tape import Tape
from ckgc.settings import RetrieverSettings
from ckgc.terminal import track

SETTINGS = RetrieverSettings(dim=256, epochs=4, negatives=256, min_steps=32, learning_rate=0.04, self_answers=False)
MAP, BIAS, RELATIONS = "names.map", "names.bias", "names.relation"
ROWS_PER_PRODUCT = 4096


def mapped(states: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A linear map of entity states, scaled so that one learning rate suits any backbone's width."""
    return F.linear(states.float(), weight / states.shape[1] ** 0.5, bias)


class _MappedRows(Tape):
    def rows(self, table: str, ids: Tensor) -> Tensor:
        found = self.weights[table].index_select(0, ids)
        return mapped(found, self.weights[MAP], self.weights[BIAS]) if table == "entity" else found


def learn(knowledge: Tensors, retriever: Tensors, rows: Tensor, generator: torch.Generator) -> Tensors:
    """The scorer's tensors after a session's `rows`. Of `retriever`, only the fact counts are used."""
    states, dim = knowledge["states"], SETTINGS.dim

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, device=generator.device)

    # A new relation starts near a multiple of the identity.
    relations = 0.1 * normal(len(retriever["relation"]), dim)
    relations[:, ::2] += 0.3
    old = knowledge.get(RELATIONS, relations[:0])
    learned = {
        MAP: knowledge.get(MAP, 0.5 * normal(dim, states.shape[1])).clone(),
        BIAS: knowledge.get(BIAS, relations.new_zeros(dim)).clone(),
        RELATIONS: torch.cat([old, relations[len(old) :]]),
    }
    if not len(rows):
        return learned
    weights = learned | {"entity": states, "relation": learned[RELATIONS], "entity.count": retriever["entity.count"]}
    objective = Objective(Model(SETTINGS, weights), rows, generator)

    # All facts share the map, so a session moves it only by its own share of them.
    share = len(rows) / float(retriever["entity.count"].sum())
    rates = {MAP: share, BIAS: share, RELATIONS: 1}
    optimizer = torch.optim.Adam(
        [{"params": learned[name].requires_grad_(), "lr": SETTINGS.learning_rate * rates[name]} for name in learned],
        fused=True,
    )
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, SETTINGS.epochs * objective.steps)
    for _ in track(range(SETTINGS.epochs), "Scoring by names"):
        for batch in objective.batches():
            objective.score(_MappedRows(weights), batch).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    return {name: tensor.detach() for name, tensor in learned.items()}


def entity_rows(knowledge: Tensors) -> Tensor:
    pieces = knowledge["states"].split(ROWS_PER_PRODUCT)
    return torch.cat([mapped(states, knowledge[MAP], knowledge[BIAS]) for states in pieces])


def model(knowledge: Tensors, entities: Tensor, weight: float) -> Model:
    """The scorer on its `entity_rows`, with its scores multiplied by `weight`."""
    return Model(SETTINGS, {"entity": entities, "relation": weight * knowledge[RELATIONS]})
