"""One session of the retriever: from the old state and the new facts to the new state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch

from ckgc.data.dataset import Dataset
from ckgc.data.facts import Facts
from ckgc.hashing import random_for, seed_for
from ckgc.parts import Tensors
from ckgc.retrieve.hooks import Lesson, Plugin
from ckgc.retrieve.model import TABLES, fact_counts, grown, padded
from ckgc.retrieve.optimizers import ADAGRAD_START
from ckgc.retrieve.strategies import strategy_class
from ckgc.retrieve.training import Trainer, Validate
from ckgc.settings import NoiseSettings, RetrieverSettings, Settings

DENSE_DEGREE = 7
"""Facts per entity from which on a graph needs no further epochs."""
ENOUGH_STEPS = 600


@dataclass(frozen=True)
class Retriever:
    weights: Tensors = field(default_factory=dict)
    accumulators: Tensors = field(default_factory=dict)
    memory: Tensors = field(default_factory=dict)
    """The strategy's own."""


def untrained(settings: RetrieverSettings, old: Tensors, data: Dataset, seed: int, device: torch.device) -> Tensors:
    """The weights as the data's last session begins."""
    return grown(settings, old, len(data.entities), len(data.relations), seed_for(seed, len(data.sessions) - 1), device)


def learn(
    before: Retriever,
    data: Dataset,
    settings: Settings,
    seed: int,
    device: torch.device,
    validate: Validate | None = None,
    guides: Callable[[Lesson], Sequence[Plugin]] = lambda lesson: (),
) -> Retriever:
    """Learn the data's last session. `before` is left as it is."""
    session, kind = len(data.sessions) - 1, strategy_class(settings.strategy.name)
    old = _on(device, before.weights)
    kept = {name: value for name, value in old.items() if not kind.starts_afresh or name.endswith((".count", ".loops"))}
    weights = untrained(settings.retriever, kept, data, seed, device)
    facts = training_facts(data, session, settings.noise)
    lesson = Lesson(
        adapted(settings.retriever, data),
        session,
        facts,
        tuple(training_facts(data, each, settings.noise) for each in range(session if kind.uses_old_facts else 0)),
        old,
        weights,
        torch.Generator(device).manual_seed(seed_for(seed, session, "retriever")),
    )
    rows = lesson.rows(facts)
    for table, count in fact_counts(rows, weights).items():
        weights[f"{table}.count"] += count
    weights["relation.loops"] += fact_counts(rows[rows[:, 0] == rows[:, 2]], weights)["relation"]
    del rows

    accumulators = {}
    for table in TABLES if settings.retriever.optimizer == "adagrad" else ():
        carried = weights[table][:0] if kind.starts_afresh else before.accumulators.get(table, weights[table][:0])
        accumulators[table] = padded(carried.to(device), len(weights[table]), ADAGRAD_START)

    strategy = kind(settings.strategy, lesson, _on(device, before.memory))
    strategy.begin()
    Trainer(strategy, guides(lesson), accumulators, validate).train()
    memory = strategy.finish()
    return Retriever(weights, accumulators, memory)


def training_facts(data: Dataset, session: int, noise: NoiseSettings) -> Facts:
    """A session's training facts, damaged as the noise settings ask: alike for every seed."""
    facts = data.sessions[session].train
    if not (noise.missing or noise.inverted):
        return facts
    missing, inverted = random_for("noise", session).random((2, len(facts))) < [[noise.missing], [noise.inverted]]
    damaged = facts.copy()
    damaged[inverted] = facts[inverted, ::-1]
    return damaged[~missing]


def adapted(settings: RetrieverSettings, data: Dataset) -> RetrieverSettings:
    """A row learns from its visits, so a graph with few facts per entity, or few facts, needs more epochs.

    With few facts per entity it also overfits sooner.
    """
    queries = 2 * max(sum(len(session.train) for session in data.sessions), 1)
    sparsity = min(max(DENSE_DEGREE * len(data.entities) / queries, 1), settings.sparse_boost)
    smallness = min(ENOUGH_STEPS * settings.batch_size / (queries * max(settings.epochs, 1)), settings.sparse_boost)
    return settings.model_copy(
        update={"epochs": round(settings.epochs * max(sparsity, smallness)), "n3": settings.n3 * min(sparsity, 2)}
    )


def _on(device: torch.device, tensors: Tensors) -> Tensors:
    return {name: tensor.to(device) for name, tensor in tensors.items()}
