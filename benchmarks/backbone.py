"""The full-size backbones with random weights, within 24 GB. It needs no Ray and no download.

Without a GPU it runs the same architectures at a tiny size, and its figures say nothing about a GPU.
"""

from functools import partial

import numpy as np
import torch
import typer
from transformers import AutoModelForCausalLM, GlmConfig, PreTrainedConfig, Qwen3Config

from benchmarks.timing import seconds, show
from ckgc.backbone import memory
from ckgc.backbone.loading import dtype_of, import_bitsandbytes, prepared
from ckgc.backbone.model import Backbone
from ckgc.hardware import default_device, matmul_rate, peak_memory_mb, tune_process
from ckgc.rerank.lora.adapters import SCHEMA, SESSION, Layers
from ckgc.rerank.lora.judge import Judge
from ckgc.settings import BackboneSettings, RerankerSettings

CAP = 0.95 * 24e9
SHAPES = {
    "ChatGLM3-6B": partial(
        GlmConfig,
        vocab_size=65024,
        hidden_size=4096,
        intermediate_size=13696,
        num_hidden_layers=28,
        num_key_value_heads=2,
        pad_token_id=0,
        eos_token_id=2,
    ),
    "Qwen3-8B": partial(
        Qwen3Config,
        vocab_size=151936,
        hidden_size=4096,
        intermediate_size=12288,
        num_hidden_layers=36,
        num_key_value_heads=8,
    ),
}
TINY = {
    "vocab_size": 1000,
    "hidden_size": 256,
    "intermediate_size": 768,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "head_dim": 32,
}
# The compact prompt on FB_CKGE, in tokens: what a query's candidates share, and each one's own.
OPENING, ENDING = 26, 5
TRAINING_QUERIES, SCORED_QUERIES = 2 * 186_069, 2 * 62_025


def measure(name: str, config: PreTrainedConfig, device: torch.device) -> list[object]:
    dtype, random = dtype_of(BackboneSettings(), device), np.random.default_rng(0)
    need = memory.footprint(config, dtype, "none")
    plan = memory.plan(need, BackboneSettings(), device.type, min(CAP, memory.capacity(device)))
    with device:
        backbone = prepared(Backbone(name, AutoModelForCausalLM.from_config(config, dtype=dtype), None, plan))
    backbone.verdict = torch.randn(backbone.width, device=device)
    layers, judge = Layers(backbone, RerankerSettings()), Judge(backbone, None)

    def queries(count: int, candidates: int) -> list[list[list[int]]]:
        tokens = partial(random.integers, config.vocab_size)
        return [
            [opening + tokens(size=ENDING).tolist() for _ in range(candidates)]
            for opening in tokens(size=(count, OPENING)).tolist()
        ]

    with layers.attached(dict.fromkeys((SCHEMA, SESSION), layers.new_session(0))) as live:
        parameters = [
            factor.requires_grad_() for adapter in live.values() for pair in adapter.values() for factor in pair
        ]
        scored = [prompt for query in queries(64, 40) for prompt in query]
        with torch.no_grad():
            scoring = seconds(lambda: backbone.scores(backbone.pack(scored)), 2) / 64
        with backbone.training():
            training = seconds(partial(judge.backward, queries(64, 8), parameters), 2) / 64
    scoring_rate, training_rate = (OPENING + 40 * ENDING) / scoring, (OPENING + 8 * ENDING) / training
    share = 2 * need.block_weights * scoring_rate / matmul_rate(device, dtype)
    hours = (TRAINING_QUERIES * training + SCORED_QUERIES * scoring) / 3600
    return [
        name,
        plan.token_budget,
        need.peak(plan) / 1e9,
        peak_memory_mb(device) * 2**20 / 1e9,
        scoring_rate,
        training_rate,
        share,
        hours,
    ]


def main() -> None:
    tune_process()
    import_bitsandbytes()
    device, rows = default_device(), []
    for name, shape in SHAPES.items():
        if device.type == "cuda":
            torch.cuda.set_per_process_memory_fraction(min(CAP / torch.cuda.get_device_properties(0).total_memory, 1.0))
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        rows.append(measure(name, shape(**({} if device.type == "cuda" else TINY)), device))
    header = [
        "shape",
        "token budget",
        "estimated GB",
        "peak GB",
        "scoring tokens/s",
        "training tokens/s",
        "share of matmul",
        "hours for all of FB_CKGE",
    ]
    show("Full size" if device.type == "cuda" else "TINY SIZE: GPU figures are not measured", header, rows)
    for name, shape in SHAPES.items():
        need = memory.footprint(shape(), torch.bfloat16, "none")
        plan = memory.plan(need, BackboneSettings(), "cuda", CAP)
        print(f"{name} on 24 GB, by estimate: {plan}, {need.peak(plan) / 1e9:.1f} GB")


if __name__ == "__main__":
    typer.run(main)
