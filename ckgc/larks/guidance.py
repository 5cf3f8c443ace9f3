"""One session of a guided retriever: elicit, train, and let validation decide how much of it to use."""

from collections.abc import Callable, Sequence

import torch

from ckgc.context import Context
from ckgc.data.dataset import Dataset
from ckgc.errors import UserError
from ckgc.evaluate.metrics import summarise
from ckgc.evaluate.targets import targets
from ckgc.larks.alignment import Alignment
from ckgc.larks.elicitation import Elicitor
from ckgc.larks.knowledge import Knowledge
from ckgc.retrieve.hooks import Lesson, Plugin
from ckgc.retrieve.learner import Retriever
from ckgc.retrieve.model import Model
from ckgc.retrieve.scorers import Tensors
from ckgc.settings import GuidanceSettings

ETAS = (1.0, 0.9, 0.8, 0.65, 0.5, 0.3)
FIT_QUERIES = 4000

Train = Callable[[Callable[[Lesson], Sequence[Plugin]]], Retriever]


def check_can_guide(data: Dataset, settings: GuidanceSettings, layers: int) -> None:
    if 2 * data.entities.unnamed > len(data.entities):
        raise UserError(
            "LarKS reads the entities' names, "
            f"and {data.entities.unnamed:,} of {len(data.entities):,} have none. Put a file "
            "entity2text.txt beside the data, with a line `id TAB name` for each entity, also where the id is the name."
        )
    if settings.layer >= layers:
        raise UserError(f"guidance.layer is {settings.layer}, and must be below the backbone's {layers} layers.")


def learn_guided(train: Train, before: Tensors, data: Dataset, context: Context) -> tuple[Retriever, Tensors]:
    settings, sessions = context.settings.guidance, len(data.sessions)
    with context.timed("elicitation"):
        knowledge = Knowledge.restored(Elicitor(data, context).updated(before), context.device)
    guided = train(lambda lesson: [Alignment(settings, knowledge, lesson)])
    knowledge = Knowledge({name: tensor.detach() for name, tensor in knowledge.tensors.items()})

    # η holds for the queries of every session, so it is fitted on all of them.
    fit = targets(data, "fit", dict.fromkeys(range(sessions), max(FIT_QUERIES // sessions, 1)))

    def mrr(choice: tuple[Retriever, float]) -> float:
        model = Model(context.settings.retriever, choice[0].weights, knowledge.guide(choice[1]))
        return summarise(fit.ranks(context.ranker(model)).current, fit.weights)["mrr"] or 0.0

    choices = [(guided, eta) for eta in (ETAS if settings.eta is None else [settings.eta])]
    if settings.keep_if_better and settings.eta is None and len(fit.rows):
        choices.insert(0, (train(lambda lesson: ()), 1.0))
    retriever, eta = max(choices, key=mrr)
    return retriever, knowledge.tensors | {"eta": torch.tensor(eta), "guided": torch.tensor(retriever is guided)}
