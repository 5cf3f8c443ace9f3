"""Real architectures with a few thousand random weights, and a tokenizer trained on the demo's names."""

from functools import cache

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from tests.support import small_demo

VOCABULARY = 480
SHAPE = {
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "initializer_range": 0.1,
}
GROUPED = SHAPE | {"num_key_value_heads": 2, "head_dim": 16}
CONFIGS = {
    "llama": GROUPED,
    "qwen3": GROUPED,
    "glm": GROUPED,
    "mistral": GROUPED | {"sliding_window": 16},
    "gpt2": {"n_embd": 64, "n_layer": 3, "n_head": 4, "initializer_range": 0.1},
    "bloom": {"hidden_size": 64, "n_layer": 2, "n_head": 4, "initializer_range": 0.1},
    "mpt": {"d_model": 64, "n_layers": 2, "n_heads": 4, "initializer_range": 0.1},
    "bert": SHAPE,
}


def corpus():
    demo = small_demo()
    return [
        *demo.entities.names,
        *demo.relations.names,
        *["True or false?\nRelation: Head: Tail: Answer: true false is a"] * 50,
    ]


@cache
def _tokenizer():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<end>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(corpus(), trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<end>", model_input_names=["input_ids", "attention_mask"]
    )


def save_tiny_model(kind, folder):
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=VOCABULARY, pad_token_id=0, bos_token_id=0, eos_token_id=0, **CONFIGS[kind]
    )
    torch.manual_seed(0)
    (transformers.AutoModel if kind == "bert" else transformers.AutoModelForCausalLM).from_config(
        config
    ).save_pretrained(folder)
    _tokenizer().save_pretrained(folder)
    return folder
