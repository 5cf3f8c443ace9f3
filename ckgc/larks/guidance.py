"""One session of a guided retriever: elicit, train, and let validation decide how much of it to use."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from ckgc.context import Context
from ckgc.data.dataset import Dataset
from ckgc.data.facts import both_directions
from ckgc.errors import UserError
from ckgc.evaluate.metrics import summarise
from ckgc.evaluate.targets import targets
from ckgc.hashing import seed_for
from ckgc.larks import name_scorer
from ckgc.larks.alignment import Alignment
from ckgc.larks.elicitation import Elicitor
from ckgc.larks.knowledge import Knowledge
from ckgc.parts import Tensors
from ckgc.retrieve.hooks import Lesson, Plugin
from ckgc.retrieve.learner import Retriever, training_facts
from ckgc.retrieve.model import Model
from ckgc.settings import GuidanceSettings

ETAS = (1.0, 0.9, 0.75, 0.5)
NAME_WEIGHTS = (0.05, 0.15, 0.3, 0.6)
FIT_QUERIES = 3000

Train = Callable[[Callable[[Lesson], Sequence[Plugin]]], Retriever]


class Choice(NamedTuple):
    mrr: float
    retriever: Retriever
    eta: float
    name_weight: float = 0.0


def check_can_guide(data: Dataset, settings: GuidanceSettings, layers: int) -> None:
    if 2 * data.entities.unnamed > len(data.entities):
        raise UserError(
            f"LarKS reads the entities' names, and {data.entities.unnamed:,} of {len(data.entities):,} have none. "
            "Put a file entity2text.txt beside the data, with a line `id TAB name` for each entity, "
            "also where the id is the name."
        )
    if settings.layer >= layers:
        raise UserError(f"guidance.layer is {settings.layer}, and must be below the backbone's {layers} layers.")


def learn_guided(train: Train, before: Tensors, data: Dataset, context: Context) -> tuple[Retriever, Tensors]:
    settings, sessions = context.settings.guidance, len(data.sessions)
    with context.timed("elicitation"):
        knowledge = Knowledge.restored(Elicitor(data, context).updated(before), context.device)
    guided = train(lambda lesson: [Alignment(settings, knowledge, lesson)])
    tensors = {name: tensor.detach() for name, tensor in knowledge.tensors.items()}
    if settings.name_weight != 0:
        rows = torch.from_numpy(both_directions(training_facts(data, sessions - 1, context.settings.noise)))
        generator = torch.Generator(context.device).manual_seed(seed_for(context.seed, sessions - 1, "names"))
        tensors |= name_scorer.learn(tensors, guided.weights, rows.to(context.device), generator)

    # Both weights hold for the queries of every session, so they are fitted on all of them.
    fit = targets(data, "fit", dict.fromkeys(range(sessions), max(FIT_QUERIES // sessions, 1)))

    def mrr(retriever: Retriever, eta: float, partner: Model | None = None) -> float:
        model = Knowledge(tensors).model(context.settings.retriever, retriever.weights, eta, partner)
        return summarise(fit.ranks(context.ranker(model)).current, fit.weights)["mrr"] or 0.0

    tried = [(guided, eta) for eta in (ETAS if settings.eta is None else [settings.eta])]
    if settings.keep_if_better and settings.eta is None and len(fit.rows):
        tried.insert(0, (train(lambda lesson: ()), 1.0))
    best = max((Choice(mrr(retriever, eta), retriever, eta) for retriever, eta in tried), key=lambda each: each.mrr)
    if settings.name_weight is None:
        entities = name_scorer.entity_rows(tensors)
        for weight in NAME_WEIGHTS:
            if (score := mrr(best.retriever, best.eta, name_scorer.model(tensors, entities, weight))) > best.mrr:
                best = best._replace(mrr=score, name_weight=weight)
    fitted = torch.tensor([best.eta, best.name_weight], dtype=torch.double)
    return best.retriever, tensors | {"fitted": fitted, "guided": torch.tensor(best.retriever is guided)}
