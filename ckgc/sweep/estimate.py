"""`--dry-run`: what a sweep would run, and roughly what that would cost. No cluster is needed."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from ckgc.context import Context
from ckgc.data.dataset import Dataset
from ckgc.errors import UserError
from ckgc.evaluate.targets import targets
from ckgc.hardware import default_device, has_bf16, matmul_rate
from ckgc.journal import Trial
from ckgc.presets import from_dotted
from ckgc.retrieve import learner
from ckgc.retrieve.model import Model
from ckgc.settings import Settings
from ckgc.store import adapter_family, retriever_family
from ckgc.sweep.space import Space

GB = 1e9
PROCESS_BYTES = 0.6 * GB
TIMED_FACTS, TIMED_QUERIES = 10_000, 500
CARD_BYTES = 22 * GB
ASSUMED_GPU_FLOPS = 60e12
"""Half the bf16 rate of a 24 GB card such as the A10G or L4."""
CHARACTERS_PER_TOKEN = 4


def estimate(space: Space, planned: list[Trial], datasets: Mapping[str, Dataset]) -> dict[str, Any]:
    """Each figure is for a sweep in which ASHA prunes nothing and no session stops early."""
    threads = torch.get_num_threads()
    torch.set_num_threads(space.resources.cpu)
    seconds = memory = disk = 0.0
    counted: set[tuple[object, ...]] = set()
    rates: dict[tuple[str, str], tuple[float, float]] = {}
    backbones: dict[object, tuple[float, float] | None] = {}
    for trial in planned:
        settings, data = from_dotted(trial.settings), datasets[trial.data]
        if (trial.data, trial.variant) not in rates:
            rates[trial.data, trial.variant] = _retriever_rates(settings, data)
        per_fact, per_query = rates[trial.data, trial.variant]
        if settings.needs_backbone and settings.backbone not in backbones:
            backbones[settings.backbone] = _backbone_costs(settings, space)
        backbone_bytes, per_token = (backbones[settings.backbone] if settings.needs_backbone else None) or (0.0, 0.0)
        private, queries, state_bytes = None if space.share else trial.number, 0, 0.0
        for number, session in enumerate(data.sessions):
            queries += min(len(session.valid), settings.evaluation.max_queries or len(session.valid))
            state_bytes = 2 * 4 * settings.retriever.dim * (session.entities + 2 * session.relations)
            training = (
                learner.adapted(settings.retriever, data.first(number + 1)).epochs * len(session.train) * per_fact
            )
            stages: dict[str, tuple[float, float]] = {
                retriever_family(settings, number): (training + queries * per_query, state_bytes)
            }
            if "lora" in settings.reranker.name:
                stages[adapter_family(settings)] = (
                    training + per_token * _lm_tokens(settings, data, len(session.train), queries),
                    0.0,
                )
            for family, (stage_seconds, stage_bytes) in stages.items():
                if (key := (trial.data, family, number, private)) not in counted:
                    counted.add(key)
                    seconds += len(space.seeds) * stage_seconds
                    disk += len(space.seeds) * stage_bytes
        memory = max(memory, PROCESS_BYTES + backbone_bytes + (len(space.seeds) + 3) * state_bytes)
    torch.set_num_threads(threads)

    notes = [
        "Time is the sum over trials, without pruning; divide it by the trials that run at once. "
        "Disk is an upper bound."
    ]
    if None in backbones.values():
        notes.append("The backbone's configuration could not be read, so its time and memory are left out.")
    if any(
        trial.settings["guidance.name"] != "none" or "graph" in trial.settings["reranker.name"] for trial in planned
    ):
        notes.append("The time of LarKS and of the graph reranker is left out.")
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
        "notes": notes,
    }


def _retriever_rates(settings: Settings, data: Dataset) -> tuple[float, float]:
    """Seconds per fact and epoch, and per ranked query, timed here on a slice of session 0."""
    first = data.sessions[0]
    sliced = replace(
        data.first(1), sessions=(replace(first, train=first.train[:: -(-len(first.train) // TIMED_FACTS)]),)
    )
    brief = settings.model_copy(
        update={"retriever": settings.retriever.model_copy(update={"epochs": 1, "sparse_boost": 1})}
    )
    context, asked = Context(brief, 0), targets(sliced, "valid", {0: TIMED_QUERIES})
    for _ in range(2):  # The first pass warms up.
        start = time.perf_counter()
        learned = learner.learn(learner.Retriever(), sliced, brief, 0, context.device)
        middle = time.perf_counter()
        asked.ranks(context.ranker(Model(brief.retriever, learned.weights)))
    per_query = (time.perf_counter() - middle) / len(asked.rows) * len(data.entities) / first.entities
    return (middle - start) / len(sliced.sessions[0].train), per_query


def _backbone_costs(settings: Settings, space: Space) -> tuple[float, float] | None:
    """Bytes, and seconds per token of a forward pass."""
    from ckgc.backbone import loading, memory

    try:
        config, _ = loading.read_config(settings.backbone.model or "")
    except UserError:
        return None
    on_gpu = default_device().type == "cuda" if space.resources.gpu == "auto" else bool(space.resources.gpu)
    dtype = (
        torch.float32
        if settings.backbone.dtype == "fp32" or not (on_gpu or has_bf16(torch.device("cpu")))
        else torch.bfloat16
    )
    need = memory.footprint(config, dtype, settings.backbone.quantize)
    plan = memory.plan(need, settings.backbone, "cuda" if on_gpu else "cpu", max(CARD_BYTES, 1.3 * need.weights))
    return need.peak(plan), 2 * need.block_weights / (
        ASSUMED_GPU_FLOPS if on_gpu else matmul_rate(torch.device("cpu"), dtype) / 2
    )


def _lm_tokens(settings: Settings, data: Dataset, facts: int, evaluated: int) -> float:
    """In forward passes' worth. Training costs about three, and half of the windows hold their answer."""
    reranker = settings.reranker
    names = data.entities.names[:1000]
    name = sum(min(len(each), reranker.max_name_length) for each in names) / len(names) / CHARACTERS_PER_TOKEN + 1
    opening, ending = (70, 11) if reranker.prompt == "paper" else (15, 1)
    available = 2 * facts * (reranker.held_out or 1)
    trained = reranker.epochs * min(
        available, available if reranker.max_train_queries is None else reranker.max_train_queries
    )
    scored = (evaluated + reranker.max_fit_queries) / 2
    return 3 * trained * (opening + (reranker.negatives + 2) * (name + ending)) + scored * (
        opening + (reranker.k_scored or reranker.k_rerank) * (name + ending)
    )
