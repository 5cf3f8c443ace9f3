"""The LM's training queries, with the retriever's hard negatives."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ckgc.arrays import Ids
from ckgc.context import Context
from ckgc.data.answers import Answers
from ckgc.data.dataset import Dataset
from ckgc.data.facts import both_directions
from ckgc.hashing import random_for
from ckgc.retrieve.model import Model

OVERSAMPLING = 5
"""Queries tried for each one wanted: the retriever misses many answers."""


def training_examples(
    data: Dataset, context: Context, model: Model, model_for: Callable[[Dataset], Model]
) -> tuple[Ids, Ids]:
    """Queries [n, 2] of the last session, and candidates [n, 1 + negatives] with the answer first.

    A retriever ranks its own training facts first, so they say little about the windows that the LM
    will meet. The queries therefore come from facts that a second retriever, `model_for` the rest,
    never saw, and only those count whose answer it retrieves.
    """
    session, last = len(data.sessions) - 1, data.sessions[-1]
    settings, seed, facts = context.settings.reranker, context.seed, last.train
    if settings.max_train_queries == 0 or not len(facts):
        return np.empty((0, 2), np.int64), np.empty((0, 1), np.int64)
    if settings.held_out:
        held = random_for(seed, session, "held out").random(len(facts)) < settings.held_out
        model = model_for(replace(data, sessions=(*data.sessions[:-1], replace(last, train=facts[~held]))))
        facts = facts[held]

    random = random_for(seed, session, "examples")
    rows = random.permutation(both_directions(facts))
    if settings.max_train_queries:
        rows = rows[: settings.max_train_queries * (OVERSAMPLING if settings.held_out else 1)]
    # Only this session's answers are known to be no negatives: old facts are out of bounds.
    known = Answers(data, ["train"], rows, first_session=session)
    ranker = context.ranker(model)
    pool, _ = ranker.best(rows, settings.k_ret, len(data.entities), known)
    usable = pool[:, 0] >= 0
    if settings.held_out:
        sessions, sizes = np.zeros(len(rows), np.int64), np.array([len(data.entities)])
        usable &= ranker.ranks(rows, sessions, sizes, known).current <= settings.k_ret
    rows, pool = (each[usable][: settings.max_train_queries] for each in (rows, pool))

    # Place i is drawn in proportion to 1 / (i + 1): the first places decide the MRR.
    keys = np.where(pool >= 0, random.exponential(size=pool.shape) * np.arange(1, pool.shape[1] + 1), np.inf)
    negatives = np.take_along_axis(pool, keys.argsort(1)[:, : settings.negatives], 1)
    return rows[:, :2], np.hstack([rows[:, 2:], negatives])
