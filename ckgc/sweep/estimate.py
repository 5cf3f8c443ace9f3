"""`--dry-run`: what a sweep would run, and roughly what that would cost. No cluster is needed."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from ckgc.context import Context
from ckgc.data.dataset import Dataset, Session
from ckgc.errors import UserError
from ckgc.evaluate.targets import targets
from ckgc.hardware import GB, matmul_rate
from ckgc.journal import Trial
from ckgc.presets import from_dotted
from ckgc.retrieve import learner
from ckgc.retrieve.model import Model
from ckgc.settings import BackboneSettings, Settings
from ckgc.store import adapter_family, retriever_family
from ckgc.sweep.space import Space
from ckgc.terminal import busy

PROCESS_BYTES = 0.6 * GB
TIMED_FACTS, TIMED_QUERIES = 10_000, 500
CARD_BYTES = 22 * GB
ASSUMED_GPU_FLOPS = 60e12
"""Half the bf16 rate of a 24 GB card such as the A10G or L4."""
CHARACTERS_PER_TOKEN = 4


class Cost(NamedTuple):
    seconds: float = 0.0
    size: float = 0.0
    """In bytes."""


def estimate(space: Space, planned: list[Trial], datasets: Mapping[str, Dataset], device_type: str) -> dict[str, Any]:
    """Each figure is for a sweep in which ASHA prunes nothing and no session stops early."""
    resolved = [(trial, from_dotted(trial.settings), datasets[trial.data]) for trial in planned]
    groups = {(trial.data, trial.variant): (settings, data) for trial, settings, data in reversed(resolved)}
    with _threads(space.resources.cpu), busy("Timing a slice"):
        rates = {group: _retriever_rates(*first) for group, first in groups.items()}
        needed = {settings.backbone for _, settings, _ in resolved if settings.needs_backbone}
        backbones = {each: _backbone_cost(each, device_type) for each in needed}

    stages: dict[tuple[object, ...], Cost] = {}
    memory = 0.0
    for trial, settings, data in resolved:
        backbone = (backbones[settings.backbone] if settings.needs_backbone else None) or Cost()
        for stage, cost in _stages(settings, data, *rates[trial.data, trial.variant], backbone.seconds):
            stages.setdefault((trial.data, None if space.share else trial.number, stage), cost)
        states = (len(space.seeds) + 3) * _state_bytes(settings, data.sessions[-1])
        memory = max(memory, PROCESS_BYTES + backbone.size + states)
    seconds, disk = (len(space.seeds) * sum(each) for each in zip(*stages.values(), strict=True))

    notes = {
        "Time is the sum over trials, without pruning; divide it by the trials that run at once.": True,
        "Disk is an upper bound.": True,
        "The backbone could not be looked up, so its time and memory are left out.": None in backbones.values(),
        "The time of LarKS and of the graph reranker is left out.": any(
            settings.guidance.name != "none" or "graph" in settings.reranker.name for _, settings, _ in resolved
        ),
    }
    return {
        "trials": [
            {"trial": trial.number, "data": trial.data, "variant": trial.variant, "settings": trial.values}
            for trial in planned
        ],
        "seeds": space.seeds,
        "resources": space.resources.model_dump(),
        "estimate": {
            "memory_gb_per_trial": round(memory / GB, 2),
            "disk_gb": float(f"{disk / GB:.3g}"),
            "trial_hours": float(f"{seconds / 3600:.3g}"),
        },
        "notes": [note for note, applies in notes.items() if applies],
    }


@contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _stages(
    settings: Settings, data: Dataset, per_fact: float, per_query: float, per_token: float
) -> Iterator[tuple[tuple[str, int], Cost]]:
    """One seed's stages, each under the family and session by which trials share it."""
    queries = 0
    for number, session in enumerate(data.sessions):
        queries += min(len(session.valid), settings.evaluation.max_queries or len(session.valid))
        training = learner.adapted(settings.retriever, data.first(number + 1)).epochs * len(session.train) * per_fact
        retriever = Cost(training + queries * per_query, _state_bytes(settings, session))
        yield (retriever_family(settings, number), number), retriever
        if "lora" in settings.reranker.name:
            tokens = _lm_tokens(settings, data, len(session.train), queries)
            yield (adapter_family(settings), number), Cost(training + per_token * tokens)


def _state_bytes(settings: Settings, session: Session) -> int:
    """Both tables and their accumulators, in fp32."""
    return 2 * 4 * settings.retriever.dim * (session.entities + 2 * session.relations)


def _retriever_rates(settings: Settings, data: Dataset) -> tuple[float, float]:
    """Seconds per fact and epoch, and per ranked query, timed here on a slice of session 0."""
    first = data.sessions[0]
    step = math.ceil(len(first.train) / TIMED_FACTS)
    sliced = replace(data.first(1), sessions=(replace(first, train=first.train[::step]),))
    one_epoch = settings.retriever.model_copy(update={"epochs": 1, "sparse_boost": 1})
    brief = settings.model_copy(update={"retriever": one_epoch})
    context, asked = Context(brief, 0), targets(sliced, "valid", {0: TIMED_QUERIES})
    for _ in range(2):  # The first pass warms up.
        start = time.perf_counter()
        learned = learner.learn(learner.Retriever(), sliced, brief, 0, context.device)
        middle = time.perf_counter()
        asked.ranks(context.ranker(Model(brief.retriever, learned.weights)))
    per_query = (time.perf_counter() - middle) / len(asked.rows) * len(data.entities) / first.entities
    return (middle - start) / len(sliced.sessions[0].train), per_query


def _backbone_cost(settings: BackboneSettings, device_type: str) -> Cost | None:
    """The seconds of a forward pass per token, and the peak memory."""
    from ckgc.backbone import loading, memory

    try:
        config, _ = loading.read_config(settings.model or "")
    except UserError:
        return None
    if device_type == "cuda":  # This machine may have none to ask.
        dtype, flops = torch.float32 if settings.dtype == "fp32" else torch.bfloat16, ASSUMED_GPU_FLOPS
    else:
        dtype = loading.dtype_of(settings, torch.device("cpu"))
        flops = matmul_rate(torch.device("cpu"), dtype) / 2
    need = memory.footprint(config, dtype, settings.quantize)
    plan = memory.plan(need, settings, device_type, max(CARD_BYTES, 1.3 * need.weights))
    return Cost(2 * need.block_weights / flops, need.peak(plan))


def _lm_tokens(settings: Settings, data: Dataset, facts: int, evaluated: int) -> float:
    """In forward passes' worth. Training costs about three, and half of the windows hold their answer."""
    reranker = settings.reranker
    names = data.entities.names[:1000]
    name = sum(min(len(each), reranker.max_name_length) for each in names) / len(names) / CHARACTERS_PER_TOKEN + 1
    opening, ending = (70, 11) if reranker.prompt == "paper" else (15, 1)
    available = 2 * facts * (reranker.held_out or 1)
    cap = available if reranker.max_train_queries is None else reranker.max_train_queries
    trained, scored = reranker.epochs * min(available, cap), (evaluated + reranker.max_fit_queries) / 2
    per_training_query = opening + (reranker.negatives + 2) * (name + ending)
    per_window = opening + (reranker.k_scored or reranker.k_rerank) * (name + ending)
    return 3 * trained * per_training_query + scored * per_window
