"""ChatGLM3 checkpoints on the native GLM architecture, without the checkpoint's own code."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor
from transformers import GlmConfig

from ckgc.errors import UserError

EXPECTED = {
    "rmsnorm": True,
    "post_layer_norm": True,
    "multi_query_attention": True,
    "add_bias_linear": False,
    "apply_residual_connection_post_layernorm": False,
    "pre_seq_len": None,
    "quantization_bit": 0,
}
RENAMED = {
    "transformer.embedding.word_embeddings.": "model.embed_tokens.",
    "transformer.encoder.final_layernorm.": "model.norm.",
    "transformer.encoder.layers.": "model.layers.",
    "transformer.output_layer.": "lm_head.",
    "self_attention.dense.": "self_attn.o_proj.",
    "mlp.dense_h_to_4h.": "mlp.gate_up_proj.",
    "mlp.dense_4h_to_h.": "mlp.down_proj.",
}
FUSED = "self_attention.query_key_value."


def native_config(original: dict[str, Any]) -> GlmConfig:
    for key, expected in EXPECTED.items():
        if original.get(key, expected) != expected:
            raise UserError(
                f"This ChatGLM has {key}={original[key]}, which the native GLM architecture cannot express."
            )
    if "kv_channels" not in original:
        raise UserError("This ChatGLM is older than ChatGLM2, and does not match the native GLM architecture.")
    return GlmConfig(
        vocab_size=original["padded_vocab_size"],
        hidden_size=original["hidden_size"],
        intermediate_size=original["ffn_hidden_size"],
        num_hidden_layers=original["num_layers"],
        num_attention_heads=original["num_attention_heads"],
        num_key_value_heads=original["multi_query_group_num"],
        head_dim=original["kv_channels"],
        max_position_embeddings=original["seq_length"],
        rms_norm_eps=original["layernorm_epsilon"],
        attention_bias=original["add_qkv_bias"],
        rope_parameters={
            "rope_type": "default",
            "rope_theta": 10000.0 * original.get("rope_ratio", 1),
            "partial_rotary_factor": 0.5,
        },
        pad_token_id=None,
        eos_token_id=2,
    )


def native_weights(folder: Path, config: GlmConfig) -> dict[str, Tensor]:
    shared = config.num_key_value_heads * config.head_dim
    widths = [config.num_attention_heads * config.head_dim, shared, shared]
    weights = {}
    for file in sorted(folder.glob("*.safetensors")):
        for name, tensor in safetensors.torch.load_file(file).items():
            for old, new in RENAMED.items():
                name = name.replace(old, new)
            if FUSED in name:
                for letter, piece in zip("qkv", tensor.split(widths), strict=True):
                    weights[name.replace(FUSED, f"self_attn.{letter}_proj.")] = piece
            elif not name.endswith("inv_freq"):
                weights[name] = tensor
    return weights


class ChatGlmTokenizer:
    def __init__(self, folder: Path) -> None:
        from sentencepiece import SentencePieceProcessor

        self._pieces = SentencePieceProcessor(model_file=str(folder / "tokenizer.model"))
        # [MASK], [gMASK], [sMASK], sop and eop follow the vocabulary. A prompt opens with [gMASK] sop.
        self._size = self._pieces.vocab_size()
        self.start = [self._size + 1, self._size + 3]
        self.separator = self._pieces.eos_id()

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self._pieces.encode(list(texts))

    def decode(self, tokens: Sequence[int]) -> str:
        return self._pieces.decode([token for token in tokens if token < self._size])
