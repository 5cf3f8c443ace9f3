"""The two LoRAs on a backbone, and their form on disk, which is PEFT's own."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import peft
import torch
from peft.helpers import disable_input_dtype_casting
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from ckgc.backbone.model import Backbone
from ckgc.errors import UserError
from ckgc.hashing import seed_for
from ckgc.parts import Parts
from ckgc.settings import RerankerSettings

Factors = dict[str, tuple[Tensor, Tensor]]
"""For each adapted layer's path: A [rank, inputs] and B [outputs, rank]. ΔW = scale · B A."""

SCHEMA, SESSION = "schema", "session"
WEIGHTS, CONFIG = "adapter_model.safetensors", "adapter_config.json"
PEFT_PREFIX = "base_model.model."


@dataclass(frozen=True)
class Layers:
    """The layers of a backbone that get adapters."""

    backbone: Backbone
    settings: RerankerSettings

    def shapes(self) -> dict[str, tuple[int, int]]:
        """Each layer's (inputs, outputs)."""
        in_blocks = set(self.backbone.blocks.modules())
        shapes = {
            path: (layer.nx, layer.nf) if isinstance(layer, Conv1D) else (layer.in_features, layer.out_features)
            for path, layer in self.backbone.model.named_modules()
            if layer in in_blocks
            and isinstance(layer, nn.Linear | Conv1D)
            and (self.settings.targets == "all" or "attn" in path or "attention" in path)
        }
        if not shapes:
            raise UserError(
                f"{self.backbone.name} has no linear layer in a module named for attention. Try reranker.targets=all."
            )
        return shapes

    def new_session(self, seed: int) -> Factors:
        """The same factors for every session, or old gradient directions would mean nothing in a new one."""
        generator, rank = torch.Generator().manual_seed(seed_for(seed, "session adapter")), self.settings.rank
        return {
            path: ((2 * torch.rand(rank, inputs, generator=generator) - 1) / inputs**0.5, torch.zeros(outputs, rank))
            for path, (inputs, outputs) in self.shapes().items()
        }

    def schema(self, basis: Tensor, old: Factors | None, old_basis: Tensor | None) -> Factors:
        """ΔW = P U M: B is P U, with a fixed orthonormal P per layer, and A is M, carried over into the new basis."""
        factors = {}
        for path, (inputs, outputs) in self.shapes().items():
            generator = torch.Generator().manual_seed(seed_for("schema lift", path))
            lift = torch.linalg.qr(torch.randn(max(outputs, len(basis)), len(basis), generator=generator)).Q[:outputs]
            carried = torch.zeros(basis.shape[1], inputs)
            if old is not None and old_basis is not None:
                carried = (basis.T @ old_basis).float() @ old[path][0]
            factors[path] = (carried, lift @ basis.float())
        return factors

    def config(self, factors: Factors) -> peft.LoraConfig:
        rank = len(next(iter(factors.values()))[0])
        return peft.LoraConfig(
            r=rank,
            lora_alpha=rank * self.settings.alpha / self.settings.rank,  # the same scale at any rank
            target_modules=list(factors),
            fan_in_fan_out=any(isinstance(layer, Conv1D) for layer in self.backbone.blocks[0].modules()),
        )

    def stored(self, folder: str, factors: Factors) -> Parts:
        config = self.config(factors).to_dict() | {
            "target_modules": list(factors),
            "base_model_name_or_path": self.backbone.name,
            "task_type": "CAUSAL_LM",
        }
        tensors = {
            f"{PEFT_PREFIX}{path}.lora_{letter}.weight": factor.detach().to("cpu", copy=True)
            for path, pair in factors.items()
            for letter, factor in zip("AB", pair, strict=True)
        }
        return {f"{folder}/{CONFIG}": json.dumps(config, indent=2), f"{folder}/{WEIGHTS}": tensors}

    def restored(self, parts: Parts, folder: str) -> Factors:
        tensors, factors = parts[f"{folder}/{WEIGHTS}"], {}
        shapes = self.shapes()
        for path, shape in shapes.items():
            a, b = (tensors.get(f"{PEFT_PREFIX}{path}.lora_{letter}.weight") for letter in "AB")
            if len(tensors) != 2 * len(shapes) or a is None or b is None or (a.shape[1], len(b)) != shape:
                raise UserError(f"The stored adapters do not fit {self.backbone.name}: they differ at {path}.")
            factors[path] = (a, b)
        return factors

    @contextmanager
    def attached(self, adapters: Mapping[str, Factors]) -> Iterator[dict[str, Factors]]:
        """Run the backbone with these adapters, and bare again afterwards. Yields their live, frozen parameters."""
        model = self.backbone.model
        (first, config), *others = ((name, self.config(factors)) for name, factors in adapters.items())
        tuner = peft.LoraModel(model, {first: config}, first)
        try:
            for name, config in others:
                tuner.peft_config[name] = config
                tuner.inject_adapter(model, name)
            tuner.set_adapter(list(adapters))
            model.eval().requires_grad_(False)
            live: dict[str, Factors] = {name: {} for name in adapters}
            for name, factors in adapters.items():
                for path in factors:
                    layer = model.get_submodule(path)
                    live[name][path] = (layer.lora_A[name].float().weight, layer.lora_B[name].float().weight)
                    for parameter, value in zip(live[name][path], factors[path], strict=True):
                        parameter.copy_(value)
            with disable_input_dtype_casting(model):
                yield live
        finally:
            tuner.unload()
            model.eval().requires_grad_(False)
