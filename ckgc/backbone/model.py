"""A loaded backbone, and the states that it gives for packed prompts."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from ckgc.backbone.memory import Plan
from ckgc.backbone.packing import Pack, Tokens, Tree
from ckgc.backbone.tokenizers import Tokenizer
from ckgc.errors import UserError

BREAK_EVEN = {"cpu": 1.5, "cuda": 3.0}
"""The row length, in widths of the model, at which attention costs as much as all else. By operations it is 6."""


class _FarEnoughError(Exception):
    """Ends a forward pass at the layer that was asked for."""


@dataclass(eq=False)
class Backbone:
    name: str
    model: Any
    """A causal LM of transformers, in eval mode, with every weight frozen."""
    tokenizer: Tokenizer
    plan: Plan
    tokens_run: int = 0

    @property
    def device(self) -> torch.device:
        return self.model.device

    @property
    def dtype(self) -> torch.dtype:
        return self.model.get_input_embeddings().weight.dtype

    @property
    def width(self) -> int:
        return self.model.config.hidden_size

    @cached_property
    def blocks(self) -> nn.ModuleList:
        depth = self.model.config.num_hidden_layers
        return next(each for each in self.model.modules() if isinstance(each, nn.ModuleList) and len(each) == depth)

    @cached_property
    def longest_prompt(self) -> int:
        """The packed mask replaces a sliding window, so it is right only for prompts that the window covers."""
        limits = (
            getattr(self.model.config, name, None)
            for name in ("max_position_embeddings", "sliding_window", "attention_chunk_size")
        )
        return min((limit for limit in limits if limit), default=2**31)

    @cached_property
    def verdict(self) -> Tensor:
        """[width], fp32: the head's row for " true" minus its row for " false". bf16 logits would tie."""
        bare, true, false = self.tokenizer.encode(["Answer:", "Answer: true", "Answer: false"])
        if true[: len(bare)] != bare or false[: len(bare)] != bare or true[len(bare) :][:1] == false[len(bare) :][:1]:
            raise UserError(
                f'{self.name} cannot rerank: its tokenizer does not start " true" and " false" with different tokens.'
            )
        head = self.model.get_output_embeddings().weight
        return head[true[len(bare)]].float() - head[false[len(bare)]].float()

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [self.tokenizer.start + tokens for tokens in self.tokenizer.encode(texts)]

    def pack(self, prompts: Sequence[Tokens], token_budget: int | None = None) -> list[Pack]:
        tree = Tree(prompts)
        if tree.lengths.max() > self.longest_prompt:
            raise UserError(
                f"A prompt has {tree.lengths.max()} tokens, and {self.name} attends to {self.longest_prompt} at most. "
                "Shorten the names, for example with reranker.max_name_length."
            )
        return tree.packs(BREAK_EVEN[self.device.type] * self.width, token_budget or self.plan.token_budget)

    def padded(self, prompts: Sequence[Tokens], side: Literal["left", "right"]) -> tuple[Tensor, Tensor]:
        """Tokens and their attention mask, one prompt per row."""
        rows = [torch.tensor(prompt, device=self.device) for prompt in prompts]
        tokens = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1, padding_side=side)
        return tokens.clamp(min=0), (tokens >= 0).long()

    def autocast(self) -> torch.autocast:
        """Lets fp32 adapters run beside bf16 weights."""
        return torch.autocast(
            self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16, cache_enabled=False
        )

    def states(self, packs: Sequence[Pack], layer: int | None = None) -> Tensor:
        """[prompts, width], fp32: each prompt's state at its last token, final or after the 1-based `layer`."""
        pieces = [
            self._run(pack, layer).flatten(0, 1)[torch.from_numpy(pack.last).to(self.device)].float() for pack in packs
        ]
        order = np.argsort(np.concatenate([pack.prompts for pack in packs]))
        return torch.cat(pieces)[torch.from_numpy(order).to(self.device)]

    def scores(self, packs: Sequence[Pack]) -> Tensor:
        """The logit of "true" minus that of "false" after each prompt, up to a constant."""
        return self.states(packs) @ self.verdict

    def _run(self, pack: Pack, layer: int | None) -> Tensor:
        self.tokens_run += pack.tokens.size
        inputs = {
            "input_ids": torch.from_numpy(pack.tokens).to(self.device),
            "position_ids": torch.from_numpy(pack.positions).to(self.device),
            "attention_mask": pack.mask(self.dtype, self.device),
            "use_cache": False,
        }
        with self.autocast():
            if layer is None:
                return self.model.base_model(**inputs).last_hidden_state
            caught = []

            def stop(hidden: Tensor) -> Tensor:
                caught.append(hidden)
                raise _FarEnoughError

            with self.intercepted(layer, stop), suppress(_FarEnoughError):
                self.model.base_model(**inputs)
            return caught[0]

    @contextmanager
    def intercepted(self, layer: int, change: Callable[[Tensor], Tensor]) -> Iterator[None]:
        """Pass the output of the 1-based `layer` through `change`."""

        def hook(module: nn.Module, inputs: object, output: Any) -> Any:
            return (change(output[0]), *output[1:]) if isinstance(output, tuple) else change(output)

        with self.blocks[layer - 1].register_forward_hook(hook):
            yield

    @contextmanager
    def training(self) -> Iterator[None]:
        """Blocks recompute activations only in training mode. Their children stay in eval mode, without dropout."""
        for block in self.blocks:
            block.training = self.plan.checkpointing
        try:
            yield
        finally:
            self.model.eval()
