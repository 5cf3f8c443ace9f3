"""Loading a backbone: from safetensors, never with the checkpoint's own code, and only if it fits and packs."""

import importlib
import json
import logging
import math
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import transformers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    BitsAndBytesConfig,
    GlmForCausalLM,
    PreTrainedConfig,
)

from ckgc.backbone import chatglm, memory
from ckgc.backbone.download import fetch
from ckgc.backbone.model import Backbone
from ckgc.backbone.packing import Tree
from ckgc.backbone.tokenizers import HubTokenizer, Tokenizer
from ckgc.errors import UserError
from ckgc.hardware import has_bf16
from ckgc.settings import BackboneSettings

PROBE_ROW = 320


def read_config(model: str) -> tuple[PreTrainedConfig, bool]:
    """The model's native configuration, and whether its checkpoint has ChatGLM's layout."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    folder = fetch(model, weights=False)
    try:
        original = json.loads((folder / "config.json").read_text("utf-8"))
        if original.get("model_type") == "chatglm":
            return chatglm.native_config(original), True
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise UserError(
            f"{model} is not a model that transformers runs without remote code: {str(error).splitlines()[0]}"
        ) from None
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or not hasattr(config, "hidden_size"):
        raise UserError(f"{model} is a {config.model_type}, not a text-only causal language model.")
    return config, False


def dtype_of(settings: BackboneSettings, device: torch.device) -> torch.dtype:
    bf16 = has_bf16(device) if settings.dtype == "auto" else settings.dtype == "bf16"
    return torch.bfloat16 if bf16 else torch.float32


def identity(settings: BackboneSettings, device: torch.device) -> list[object]:
    """What a cached result of this backbone depends on: the hub's revision, or a folder's files as they are now."""
    name = settings.for_device(device.type).model or ""
    folder = fetch(name, weights=False)
    version: object = folder.name
    if Path(name).is_dir():
        version = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(folder.iterdir())]
    return [name, version, str(dtype_of(settings, device)), settings.quantize]


def import_bitsandbytes() -> None:
    """PEFT imports it for any adapter. On some CPUs it then asks the hub for compiled code, which must not run."""
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    with mock.patch("kernels.get_kernel", side_effect=ImportError):
        importlib.import_module("bitsandbytes")


def load_backbone(settings: BackboneSettings, device: torch.device) -> Backbone:
    import_bitsandbytes()
    name = settings.for_device(device.type).model or ""
    config, is_chatglm = read_config(name)
    dtype = dtype_of(settings, device)
    plan = memory.plan(
        memory.footprint(config, dtype, settings.quantize), settings, device.type, memory.capacity(device)
    )
    folder = fetch(name)

    options: dict[str, Any] = {
        "config": config,
        "dtype": dtype,
        "device_map": {"": device},
        "output_loading_info": True,
    }
    if settings.quantize == "nf4":
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
        )
    tokenizer: Tokenizer
    if is_chatglm:
        model, info = GlmForCausalLM.from_pretrained(None, state_dict=chatglm.native_weights(folder, config), **options)
        tokenizer = chatglm.ChatGlmTokenizer(folder)
    else:
        model, info = AutoModelForCausalLM.from_pretrained(
            folder, use_safetensors=True, trust_remote_code=False, **options
        )
        tokenizer = HubTokenizer(AutoTokenizer.from_pretrained(folder, trust_remote_code=False))
    if info["missing_keys"]:
        raise UserError(
            f"{name} lacks weights that a causal language model needs, such as {min(info['missing_keys'])}."
        )
    return prepared(Backbone(name, model, tokenizer, plan))


def prepared(backbone: Backbone) -> Backbone:
    backbone.model.eval().requires_grad_(False)
    for module in backbone.model.modules():
        # Else bitsandbytes repacks the weights at the first evaluation, and no gradient passes them again.
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False
    if backbone.plan.checkpointing:
        backbone.model.activation_checkpointing_enable({"use_reentrant": False})
    _check_packing(backbone)
    return backbone


@torch.no_grad()
def _check_packing(backbone: Backbone) -> None:
    """Refuse a model whose logits for a prompt change when a row's worth of others comes between its tokens."""
    random = np.random.default_rng(0)
    vocabulary, length = backbone.model.config.vocab_size, min(12, backbone.longest_prompt)
    prompts = random.integers(vocabulary, size=(PROBE_ROW // length, length))
    prompts[:, :3] = prompts[0, :3]
    ordered = sorted(prompts.tolist())
    alone = backbone.model(torch.tensor(ordered[-2:], device=backbone.device), use_cache=False).logits[:, -1].float()
    try:
        states = backbone.states(Tree(ordered).packs(math.inf, PROBE_ROW))[-2:]
        packed = backbone.model.get_output_embeddings()(states.to(backbone.dtype)).float()
        error = float((packed - alone).norm() / alone.norm())
    except (RuntimeError, ValueError, TypeError, IndexError, AssertionError) as failure:
        if isinstance(failure, torch.OutOfMemoryError):
            raise
        error = float("inf")
    if not error < (1e-3 if backbone.dtype == torch.float32 else 0.08):
        raise UserError(
            f"{backbone.name} ({backbone.model.config.model_type}) cannot be the backbone: it does not give its own "
            "logits for prompts packed with a mask and positions. Llama, Qwen3, GLM and GPT-2 models do."
        )
