"""How much memory a backbone needs, worked out from its shapes before any weight is loaded."""

from dataclasses import dataclass

import psutil
import torch
from transformers import AutoModelForCausalLM, PreTrainedConfig

from ckgc.errors import UserError
from ckgc.hardware import GB
from ckgc.settings import BackboneSettings

MOST_TOKENS = {"cuda": 8192, "cpu": 1536}
"""Longer passes are no faster."""
FEWEST_TOKENS = 256
EFFICIENT_TOKENS = 1024
"""Below this, recomputing activations costs less than short passes do."""
NF4_BYTES = 0.5625
"""Four bits, and an fp32 scale for every 64 weights."""


@dataclass(frozen=True)
class Footprint:
    """In bytes."""

    weights: float
    reserve: float
    """Adapters with their optimizer and gradient history, the retriever, and the allocator's slack."""
    layer_activations: float
    """What one layer saves for the backward pass, per token."""
    layer_input: float
    layers: int
    block_weights: int
    """A count: a forward pass costs two operations for each, per token."""

    def per_token(self, checkpointing: bool) -> float:
        kept = self.layer_input if checkpointing else self.layer_activations
        return self.layers * kept + 2 * self.layer_activations

    def peak(self, plan: "Plan") -> float:
        return self.weights + self.reserve + plan.token_budget * self.per_token(plan.checkpointing)


@dataclass(frozen=True)
class Plan:
    token_budget: int
    checkpointing: bool


def footprint(config: PreTrainedConfig, dtype: torch.dtype, quantize: str) -> Footprint:
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    total = sum(weight.numel() for weight in model.parameters())
    ends = {
        id(weight): weight.numel()
        for each in (model.get_input_embeddings(), model.get_output_embeddings())
        for weight in each.parameters()
    }
    in_blocks = total - sum(ends.values())
    weights = sum(ends.values()) * dtype.itemsize + in_blocks * (NF4_BYTES if quantize == "nf4" else dtype.itemsize)
    hidden = config.hidden_size
    inner = getattr(config, "intermediate_size", None) or 4 * hidden
    # Norms keep fp32 inputs; attention keeps q, k, v and its output; each adapted layer keeps its input.
    activations = 14 * hidden + (8 * hidden + 4 * inner) * dtype.itemsize
    return Footprint(
        weights, 0.6 * GB + 0.2 * in_blocks, activations, hidden * dtype.itemsize, config.num_hidden_layers, in_blocks
    )


def capacity(device: torch.device) -> float:
    """The memory that this process may fill. It ignores what is free now, so that a plan repeats."""
    if device.type == "cuda":
        index = torch.cuda.current_device() if device.index is None else device.index
        share = torch.cuda.get_per_process_memory_fraction(index)
        return 0.95 * share * torch.cuda.get_device_properties(index).total_memory
    return 0.9 * psutil.virtual_memory().total


def plan(need: Footprint, settings: BackboneSettings, device_type: str, memory: float) -> Plan:
    def most_tokens(checkpointing: bool) -> int:
        return int((memory - need.weights - need.reserve) / need.per_token(checkpointing))

    checkpointing = settings.checkpointing
    if checkpointing is None:
        checkpointing = most_tokens(False) < (settings.token_budget or EFFICIENT_TOKENS)
    fitted = max(min(most_tokens(checkpointing), MOST_TOKENS[device_type]), FEWEST_TOKENS)
    chosen = Plan(settings.token_budget or fitted, checkpointing)
    if need.peak(chosen) > memory:
        changes = {
            "lower backbone.token_budget": settings.token_budget and most_tokens(checkpointing) >= FEWEST_TOKENS,
            "set backbone.checkpointing=true": not checkpointing,
            "set backbone.dtype=bf16": settings.dtype == "fp32",
            "set backbone.quantize=nf4": settings.quantize == "none",
            "choose a smaller backbone.model": True,
        }
        remedies = ", or ".join(text for text, helps in changes.items() if helps)
        raise UserError(
            f"The backbone needs about {need.peak(chosen) / GB:.1f} GB ({need.weights / GB:.1f} GB of weights), "
            f"and the {device_type} has {memory / GB:.1f} GB. To fit, {remedies}."
        )
    return chosen
