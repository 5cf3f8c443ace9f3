"""Sentence embeddings, for finding seed relations and for the "Emb" ablation."""

from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

from ckgc.backbone.download import fetch
from ckgc.terminal import track

BATCH = 128


@torch.no_grad()
def embed(model: str, texts: Sequence[str], device: torch.device) -> Tensor:
    """[texts, width]: the mean of the token states, at unit length."""
    folder = fetch(model, setting="guidance.embedder")
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    encoder = AutoModel.from_pretrained(folder, use_safetensors=True, trust_remote_code=False).to(device)
    by_length = torch.tensor([len(text) for text in texts]).argsort(stable=True)
    sums = torch.empty(len(texts), encoder.config.hidden_size)
    for rows in track(by_length.split(BATCH) if texts else (), "Embedding names"):
        inputs = tokenizer(
            [texts[row] for row in rows], padding=True, truncation=True, max_length=128, return_tensors="pt"
        ).to(device)
        sums[rows] = (encoder(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1).float().cpu()
    return torch.nn.functional.normalize(sums)
