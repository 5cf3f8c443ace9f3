import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import sentencepiece
import torch
import torch.nn.functional as F
import transformers
from hypothesis import given
from hypothesis import strategies as st

from ckgc import UserError
from ckgc.backbone import memory
from ckgc.backbone.loading import load_backbone
from ckgc.backbone.packing import Tree
from ckgc.rerank.lora.adapters import SESSION, Layers
from ckgc.settings import BackboneSettings, RerankerSettings
from tests.support import CPU
from tests.tiny_models import corpus

TEXTS = ["Head: Mara", "Head: Mar", "Head: Mara", "Head: Zoë 東京 <end>", "Tail: lives in Baba", "T"]


def load(folder, **values):
    return load_backbone(BackboneSettings(**{"model": str(folder), "dtype": "fp32"} | values), CPU)


def separate_scores(backbone, prompts):
    true, false = (tokens[-1] for tokens in backbone.tokenizer.encode(["Answer: true", "Answer: false"]))
    logits = torch.stack([backbone.model(torch.tensor([prompt])).logits[0, -1] for prompt in prompts])
    return logits[:, true] - logits[:, false]


@given(
    st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=7), min_size=1, max_size=40),
    st.integers(1, 40),
    st.integers(7, 90),
)
def test_each_prompts_last_token_sees_exactly_that_prompt(prompts, break_even, budget):
    packs = Tree(prompts).packs(break_even, budget)
    assert sorted(np.concatenate([pack.prompts for pack in packs])) == list(range(len(prompts)))
    for pack in packs:
        assert pack.tokens.size <= budget
        sees = pack.mask(torch.float32, CPU)[:, 0].numpy() == 0
        for prompt, last in zip(pack.prompts, pack.last, strict=True):
            row, column = divmod(last, pack.tokens.shape[1])
            assert pack.tokens[row][sees[row, column]].tolist() == prompts[prompt]
            assert pack.positions[row][sees[row, column]].tolist() == list(range(len(prompts[prompt])))


def test_a_shared_prefix_runs_once():
    (pack,) = Tree([[1, 2, 3, 4], [1, 2, 5], [1, 2, 3, 6], [1, 2, 5]]).packs(100, 100)
    assert pack.tokens.tolist() == [[1, 2, 3, 4, 6, 5]]


@pytest.mark.parametrize("kind", ["llama", "qwen3", "glm", "gpt2"])
@pytest.mark.parametrize("checkpointing", [False, True])
def test_packed_scores_and_gradients_equal_those_of_separate_prompts(tiny_lm, kind, checkpointing):
    backbone = load(tiny_lm(kind), checkpointing=checkpointing)
    layers, prompts = Layers(backbone, RerankerSettings()), backbone.encode(TEXTS)
    factors = {path: (a, torch.randn_like(b) / 10) for path, (a, b) in layers.new_session(0).items()}
    assert len(factors) == 3 * (2 if kind == "gpt2" else 4)
    with layers.attached({SESSION: factors}) as live:
        parameters = [factor.requires_grad_() for pair in live[SESSION].values() for factor in pair]
        separate = separate_scores(backbone, prompts)
        with backbone.training():
            packed = backbone.scores(backbone.pack(prompts, token_budget=24))
            gradients = torch.autograd.grad(packed.sum(), parameters)
        torch.testing.assert_close(packed, separate, rtol=1e-4, atol=1e-4)
        torch.testing.assert_close(gradients, torch.autograd.grad(separate.sum(), parameters), rtol=1e-3, atol=1e-3)


def test_a_name_that_spells_a_special_token_stays_text(tiny_lm):
    backbone = load(tiny_lm())
    assert backbone.tokenizer.separator not in backbone.encode(["a <end> b"])[0]


def test_bf16_scores_do_not_tie(tiny_lm):
    prompts = [[5, 6, token] for token in range(300)]
    low, exact = (
        backbone.scores(backbone.pack(prompts)) for backbone in (load(tiny_lm(), dtype="bf16"), load(tiny_lm()))
    )
    assert len(low.unique()) == 300
    torch.testing.assert_close(low, exact, rtol=0, atol=0.15)


@pytest.mark.parametrize("kind", ["bloom", "mpt", "bert"])
def test_a_model_that_cannot_take_the_packed_mask_is_refused(tiny_lm, kind):
    with pytest.raises(UserError, match=r"cannot be the backbone|lacks weights"):
        load(tiny_lm(kind))


def test_a_sliding_window_is_scored_rightly_within_it_and_refused_beyond(tiny_lm):
    backbone = load(tiny_lm("mistral"))
    prompts = [[1, 2, *range(start, start + 12)] for start in range(9)]
    torch.testing.assert_close(
        backbone.scores(backbone.pack(prompts)), separate_scores(backbone, prompts), rtol=1e-4, atol=1e-4
    )
    with pytest.raises(UserError, match="attends to 16 at most"):
        backbone.pack([list(range(17))])


def test_neither_pickles_nor_remote_code_are_loaded(tiny_lm, tmp_path):
    folder = Path(shutil.copytree(tiny_lm(), tmp_path / "model"))
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(UserError, match="Pickled weights are not loaded"):
        load(folder)
    (folder / "config.json").write_text(json.dumps({"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}))
    (folder / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(UserError, match="without remote code"):
        load(folder)
    assert not (tmp_path / "ran").exists()


QWEN3_8B = transformers.Qwen3Config(
    hidden_size=4096, intermediate_size=12288, num_hidden_layers=36, num_key_value_heads=8, vocab_size=151936
)


def test_an_8b_model_is_fitted_to_a_24_gb_card_or_refused_with_what_to_change():
    need = memory.footprint(QWEN3_8B, torch.bfloat16, "none")
    assert need.weights == pytest.approx(2 * 8.19e9, rel=0.01)
    plan = memory.plan(need, BackboneSettings(), "cuda", 22e9)
    assert plan.checkpointing and plan.token_budget >= 2048 and need.peak(plan) <= 22e9
    with pytest.raises(UserError, match=r"16\.4 GB of weights.*quantize=nf4"):
        memory.plan(need, BackboneSettings(), "cuda", 15e9)
    with pytest.raises(UserError, match=r"lower backbone\.token_budget"):
        memory.plan(need, BackboneSettings(token_budget=50_000), "cuda", 22e9)
    assert (
        memory.plan(memory.footprint(QWEN3_8B, torch.bfloat16, "nf4"), BackboneSettings(), "cuda", 15e9).token_budget
        >= 2048
    )


@pytest.mark.parametrize("kind", ["llama", "qwen3", "glm"])
def test_the_estimate_covers_what_a_backward_pass_saves(tiny_lm, kind):
    backbone, saved = load(tiny_lm(kind), dtype="bf16"), {}
    layers = Layers(backbone, RerankerSettings(rank=1))
    frozen = {weight.untyped_storage().data_ptr() for weight in backbone.model.parameters()}

    def note(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with (
        layers.attached({SESSION: layers.new_session(0)}) as live,
        torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor),
    ):
        for a, b in live[SESSION].values():
            a.requires_grad_(), b.requires_grad_()
        scores = backbone.scores(backbone.pack([[start] * 16 for start in range(40)]))
    used = sum(size for pointer, size in saved.items() if pointer not in frozen) / 640
    assert scores.requires_grad
    assert used < memory.footprint(backbone.model.config, torch.bfloat16, "none").per_token(False) < 3 * used


CHATGLM = {
    "model_type": "chatglm",
    "auto_map": {"AutoModel": "modeling_chatglm.ChatGLMForConditionalGeneration"},
    "padded_vocab_size": 256,
    "hidden_size": 64,
    "ffn_hidden_size": 48,
    "num_layers": 2,
    "num_attention_heads": 4,
    "kv_channels": 16,
    "multi_query_attention": True,
    "multi_query_group_num": 2,
    "seq_length": 512,
    "layernorm_epsilon": 1e-5,
    "add_qkv_bias": True,
}


@pytest.fixture(scope="module")
def chatglm(tmp_path_factory):
    """A tiny checkpoint in ChatGLM3's own layout."""
    torch.manual_seed(0)
    shapes = {
        "embedding.word_embeddings.weight": (256, 64),
        "output_layer.weight": (256, 64),
        "encoder.final_layernorm.weight": (64,),
        "rotary_pos_emb.inv_freq": (4,),
    }
    block = {
        "input_layernorm.weight": (64,),
        "post_attention_layernorm.weight": (64,),
        "self_attention.query_key_value.weight": (128, 64),
        "self_attention.query_key_value.bias": (128,),
        "self_attention.dense.weight": (64, 64),
        "mlp.dense_h_to_4h.weight": (96, 64),
        "mlp.dense_4h_to_h.weight": (64, 48),
    }
    shapes |= {f"encoder.layers.{layer}.{name}": shape for layer in range(2) for name, shape in block.items()}
    tensors = {name: torch.randn(shape) / 5 + ("layernorm" in name) for name, shape in shapes.items()}
    folder, pieces = tmp_path_factory.mktemp("chatglm"), io.BytesIO()
    safetensors.torch.save_file(
        {f"transformer.{name}": tensor for name, tensor in tensors.items()}, folder / "model-00001-of-00001.safetensors"
    )
    (folder / "config.json").write_text(json.dumps(CHATGLM))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus()), model_writer=pieces, vocab_size=200, model_type="bpe", minloglevel=3
    )
    (folder / "tokenizer.model").write_bytes(pieces.getvalue())
    return folder, tensors


def chatglm_logits(tensors, tokens):
    """ChatGLM3's forward pass as equations: rotation of adjacent pairs in half of each head, grouped keys, SwiGLU."""

    def norm(hidden, name):
        return F.rms_norm(hidden, [64], tensors[f"encoder.{name}.weight"], 1e-5)

    def linear(hidden, name):
        return F.linear(hidden, tensors[f"encoder.{name}.weight"], tensors.get(f"encoder.{name}.bias"))

    angles = torch.arange(len(tokens))[:, None] * 10000 ** (-torch.arange(0, 8, 2) / 8)

    def rotated(heads):
        turned = torch.view_as_complex(heads[..., :8].unflatten(-1, (4, 2)).contiguous()) * torch.polar(
            torch.ones(()), angles
        )
        return torch.cat([torch.view_as_real(turned).flatten(-2), heads[..., 8:]], -1)

    hidden = tensors["embedding.word_embeddings.weight"][tokens]
    for block in ("layers.0", "layers.1"):
        mixed = linear(norm(hidden, f"{block}.input_layernorm"), f"{block}.self_attention.query_key_value")
        q, k, v = mixed.unflatten(1, (8, 16)).transpose(0, 1).split([4, 2, 2])
        attended = F.scaled_dot_product_attention(
            rotated(q), rotated(k).repeat_interleave(2, 0), v.repeat_interleave(2, 0), is_causal=True
        )
        hidden = hidden + linear(attended.transpose(0, 1).flatten(1), f"{block}.self_attention.dense")
        gate, up = linear(norm(hidden, f"{block}.post_attention_layernorm"), f"{block}.mlp.dense_h_to_4h").chunk(2, 1)
        hidden = hidden + linear(F.silu(gate) * up, f"{block}.mlp.dense_4h_to_h")
    return norm(hidden, "final_layernorm") @ tensors["output_layer.weight"].T


def test_a_chatglm3_checkpoint_runs_on_the_native_architecture(chatglm):
    folder, tensors = chatglm
    backbone = load(folder)
    (tokens,) = backbone.encode(["Answer: true or false"])
    assert tokens[:2] == [201, 203]  # [gMASK] and sop
    torch.testing.assert_close(
        backbone.model(torch.tensor([tokens])).logits[0], chatglm_logits(tensors, tokens), rtol=1e-4, atol=1e-4
    )
    quantised = load(folder, quantize="nf4")
    assert type(quantised.blocks[0].self_attn.q_proj).__name__ == "Linear4bit"
