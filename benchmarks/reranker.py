"""Packed scoring beside the plain way: transformers and PEFT on one padded prompt per candidate."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
import typer

from benchmarks.timing import seconds, show
from ckgc.arrays import Ids
from ckgc.backbone.loading import load_backbone
from ckgc.backbone.model import Backbone
from ckgc.backbone.packing import Tokens
from ckgc.data.dataset import Dataset
from ckgc.data.facts import both_directions
from ckgc.data.load import load
from ckgc.data.settings import DataSettings
from ckgc.hardware import default_device, tune_process
from ckgc.rerank.lora import schema
from ckgc.rerank.lora.adapters import SCHEMA, SESSION, Layers
from ckgc.rerank.lora.judge import Judge
from ckgc.rerank.lora.prompts import Prompts
from ckgc.settings import BackboneSettings, RerankerSettings

K_RERANK, TRAINING_CANDIDATES = 40, 8


def plain_scores(backbone: Backbone, prompts: Sequence[Tokens]) -> torch.Tensor:
    """A query's prompts have nearly one length, so there is little padding.

    Logits are made at the last position only.
    """
    true, false = (tokens[-1] for tokens in backbone.tokenizer.encode(["Answer: true", "Answer: false"]))
    tokens, mask = backbone.padded(prompts, "left")
    backbone.tokens_run += tokens.numel()
    with backbone.autocast():
        logits = backbone.model(
            tokens,
            attention_mask=mask,
            position_ids=(mask.cumsum(1) - 1).clamp(min=0),
            logits_to_keep=1,
            use_cache=False,
        ).logits[:, 0]
    return (logits[:, true] - logits[:, false]).float()


@torch.no_grad()
def plain_inference(judge: Judge, queries: Ids, candidates: Ids, batch: int = 20) -> np.ndarray:
    tokenised = judge.tokenise(queries, candidates)
    pieces = [
        plain_scores(judge.backbone, query[start : start + batch])
        for query in tokenised
        for start in range(0, len(query), batch)
    ]
    return torch.cat(pieces).view(candidates.shape).cpu().numpy()


def plain_training(judge: Judge, queries: Ids, candidates: Ids) -> None:
    for query in judge.tokenise(queries, candidates):
        (-plain_scores(judge.backbone, query).log_softmax(0)[0]).backward()


def sample(data: Dataset, count: int) -> tuple[Ids, Ids]:
    """Test queries, each with candidates drawn from its relation's answers, as a retriever's would be."""
    random, known = np.random.default_rng(0), both_directions(data.sessions[0].train)
    queries = random.permutation(both_directions(data.sessions[0].test))[:count, :2]
    pools = (
        np.concatenate(
            [random.permutation(np.unique(known[known[:, 1] == relation, 2])), random.permutation(len(data.entities))]
        )
        for relation in queries[:, 1]
    )
    return queries, np.stack([pool[:K_RERANK] for pool in pools])


def compare(backbone: Backbone, name: str, count: int, parameters: list[torch.Tensor]) -> list[list[object]]:
    data = load(name, DataSettings())
    queries, candidates = sample(data, count)
    typical = schema.typical_entities(data.sessions[0].train, np.empty((0, 2), np.int64), len(data.relations))
    paper, compact = (
        Judge(backbone, Prompts(data, RerankerSettings(prompt=prompt), typical)) for prompt in ("paper", "compact")
    )
    few = candidates[:, :TRAINING_CANDIDATES]

    def cost(work: partial) -> tuple[float, int]:
        backbone.tokens_run = 0
        return seconds(work), backbone.tokens_run

    def train(judge: Judge) -> None:
        judge.backward(judge.tokenise(queries, few), parameters)

    rows: list[list[object]] = []
    for task, plain, packed in (
        (
            "inference",
            partial(plain_inference, paper, queries, candidates),
            lambda judge: partial(judge.scores, queries, candidates),
        ),
        ("training", partial(plain_training, paper, queries, few), lambda judge: partial(train, judge)),
    ):
        plain_seconds, plain_tokens = cost(plain)
        for judge in (paper, compact):
            spent, tokens = min(cost(packed(judge)) for _ in range(2))
            fewer, faster = plain_tokens / tokens, plain_seconds / spent
            rows.append([name, task, judge.prompts.settings.prompt, tokens / spent, fewer, faster, faster / fewer])
    return rows


def main(model: str | None = None, queries: int = 8, data: list[str] | None = None) -> None:
    tune_process()
    names, rows = data or ["FB_CKGE", "WN_CKGE"], []
    for dtype in ("auto", "fp32"):
        backbone = load_backbone(BackboneSettings(model=model, dtype=dtype), default_device())
        layers = Layers(backbone, RerankerSettings())
        factors = {path: (a, torch.randn_like(b) / 100) for path, (a, b) in layers.new_session(0).items()}
        with layers.attached({SCHEMA: factors, SESSION: factors}) as live:
            parameters = [
                factor.requires_grad_() for adapter in live.values() for pair in adapter.values() for factor in pair
            ]
            if dtype == "auto":
                rows = [row for name in names for row in compare(backbone, name, queries, parameters)]
                header = [
                    "names",
                    "task",
                    "our prompt",
                    "our tokens/s",
                    "times fewer tokens",
                    "times faster",
                    "faster / fewer",
                ]
                show(f"{backbone.name}, {backbone.dtype}, against the plain way with the paper's prompt", header, rows)
            else:
                dataset = load(names[0], DataSettings())
                judge = Judge(backbone, Prompts(dataset, RerankerSettings(prompt="paper"), np.empty((0, 2), np.int64)))
                asked, candidates = sample(dataset, 2)
                gap = np.abs(
                    judge.scores(asked, candidates[:, :6]) - plain_inference(judge, asked, candidates[:, :6])
                ).max()
                print(f"The largest difference between the two ways' scores in fp32: {gap:.1e}")


if __name__ == "__main__":
    typer.run(main)
