"""The little that ckgc needs of a tokenizer."""

from collections.abc import Sequence
from typing import Protocol

from transformers import PreTrainedTokenizerBase


class Tokenizer(Protocol):
    start: list[int]
    """What the model expects before any text. It may be empty."""
    separator: int
    """A token that can stand between documents."""

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Without special tokens, also where a text spells one."""

    def decode(self, tokens: Sequence[int]) -> str: ...


class HubTokenizer:
    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self._tokenizer = tokenizer
        decorated, bare = tokenizer("a")["input_ids"], self.encode(["a"])[0]
        self.start = decorated[: decorated.index(bare[0])]
        self.separator = next(
            (token for token in (tokenizer.eos_token_id, tokenizer.bos_token_id) if token is not None), 0
        )

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        options = {"add_special_tokens": False, "split_special_tokens": True, "return_attention_mask": False}
        return self._tokenizer(list(texts), verbose=False, **options)["input_ids"]

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(tokens), skip_special_tokens=True))
