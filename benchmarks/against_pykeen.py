"""Ranking and training beside PyKEEN, with the same model, width, data and threads; and PAAL's cost over finetune."""

import logging
import warnings
from functools import partial

import numpy as np
import torch
import typer
from pykeen import models
from pykeen.evaluation import RankBasedEvaluator
from pykeen.training import SLCWATrainingLoop
from pykeen.triples import CoreTriplesFactory

from benchmarks.timing import seconds, show
from ckgc.context import Context
from ckgc.data.dataset import Dataset
from ckgc.data.facts import query_keys
from ckgc.data.load import load
from ckgc.data.settings import DataSettings
from ckgc.evaluate.targets import targets
from ckgc.hardware import default_device, exact_products, tune_process
from ckgc.presets import resolve
from ckgc.retrieve import learner
from ckgc.retrieve.model import Model

NEGATIVES = 10
# Our real numbers per row, and the same model in PyKEEN, whose widths count complex numbers.
MODELS = {
    "complex": (256, partial(models.ComplEx, embedding_dim=128)),
    "transe": (200, partial(models.TransE, embedding_dim=200, scoring_fct_norm=1)),
    "rotate": (200, partial(models.RotatE, embedding_dim=100)),
}


def factory(data: Dataset, facts: np.ndarray) -> CoreTriplesFactory:
    return CoreTriplesFactory.create(torch.from_numpy(facts), len(data.entities), len(data.relations))


def ranking(data: Dataset, scorer: str) -> list[object]:
    """Ours ranks the whole test set, with building its filter. PyKEEN, which has no such set-up, ranks a slice."""
    (dim, peer), session, device = MODELS[scorer], data.sessions[0], default_device()
    settings = resolve("default", {"retriever.scorer": scorer, "retriever.dim": dim})
    model = Model(settings.retriever, learner.untrained(settings.retriever, {}, data, 0, device))
    asked = targets(data, "test", {0: None})
    ours = seconds(lambda: targets(data, "test", {0: None}).ranks(Context(settings, 0).ranker(model)), 2)

    theirs = peer(triples_factory=factory(data, session.train), random_seed=0).to(device)
    sample = torch.from_numpy(session.test[::300])
    filters = [torch.from_numpy(facts) for facts in (session.train, session.valid, session.test)]
    evaluate = partial(RankBasedEvaluator().evaluate, theirs, sample, additional_filter_triples=filters, use_tqdm=False)
    peer_rate = max(2 * len(sample) / seconds(partial(evaluate, batch_size=size)) for size in (4, 16, 64))

    shares: list[object] = [None, None]
    if scorer == "complex":
        distinct, rows = len(np.unique(query_keys(asked.rows))), torch.randn(512, dim, device=device)
        products = (lambda: rows @ model.candidates.T, lambda: exact_products(rows, model.candidates))
        shares = [seconds(product, 20) / 512 * distinct / ours for product in products]
    return [scorer, len(asked.rows) / ours, peer_rate, len(asked.rows) / ours / peer_rate, *shares]


def training(data: Dataset, scorer: str) -> list[object]:
    """A positive is one query with its ten negatives. Ours are shared by 16 queries, and PyKEEN's by none."""
    (dim, peer), facts, device = MODELS[scorer], data.sessions[0].train, default_device()
    values = {
        "scorer": scorer,
        "dim": dim,
        "negatives": NEGATIVES,
        "negative_group": 16,
        "loss": "margin",
        "n3": 0,
        "epochs": 1,
        "sparse_boost": 1,
    }
    settings = resolve("default", {"retriever": values, "strategy.name": "finetune"})
    ours = 2 * len(facts) / seconds(lambda: learner.learn(learner.Retriever(), data, settings, 0, device), 2)

    triples = factory(data, facts[::2].copy())

    def peer_rate(batch_size: int) -> float:
        plain = {"regularizer": None} if scorer == "complex" else {}
        model = peer(triples_factory=triples, random_seed=0, loss="marginranking", **plain).to(device)
        loop = SLCWATrainingLoop(
            model=model,
            triples_factory=triples,
            optimizer="adagrad",
            negative_sampler_kwargs={"num_negs_per_pos": NEGATIVES},
            automatic_memory_optimization=False,
        )
        return triples.num_triples / seconds(
            lambda: loop.train(triples, num_epochs=1, batch_size=batch_size, use_tqdm=False, pin_memory=False)
        )

    theirs = max(map(peer_rate, (512, 1024, 2048, 4096)))
    return [scorer, ours, theirs, ours / theirs]


def paal_cost(data: Dataset) -> list[list[object]]:
    """Session 1 is where PAAL does all its work. In session 0 it only sets anchors."""
    device, times = default_device(), {}
    before = learner.learn(learner.Retriever(), data.first(1), resolve("default", {"retriever.epochs": 0}), 0, device)
    for _ in range(3):
        for name in ("finetune", "paal"):
            work = partial(learner.learn, before, data.first(2), resolve("default", {"strategy.name": name}), 0, device)
            times[name] = min(seconds(work), times.get(name, np.inf))
    return [[name, spent, spent / times["finetune"]] for name, spent in times.items()]


def main(data: str = "FB_CKGE") -> None:
    tune_process()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    dataset = load(data, DataSettings())
    first = dataset.first(1)
    header = ["scorer", "ckgc", "PyKEEN", "ratio"]
    show(
        "Filtered ranking, queries/s",
        [*header, "share of a @ b", "share of our product"],
        [ranking(first, scorer) for scorer in MODELS],
    )
    show("Training, positives/s", header, [training(first, scorer) for scorer in MODELS])
    show("Training session 1", ["strategy", "seconds", "ratio"], paal_cost(dataset))


if __name__ == "__main__":
    typer.run(main)
