"""Bringing the knowledge up to date with a session. Every result is cached on disk under all that made it."""

import json
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ckgc.backbone.loading import identity
from ckgc.context import Context
from ckgc.data.dataset import Dataset
from ckgc.folder import cache_home
from ckgc.larks.distraction import choose_prompts
from ckgc.larks.embedder import embed
from ckgc.larks.relations import relation_maps, sample_examples
from ckgc.larks.states import entity_states
from ckgc.larks.templates import write_templates
from ckgc.parts import TENSORS, Tensors
from ckgc.retrieve.learner import training_facts
from ckgc.retrieve.model import padded
from ckgc.store import FolderStore

MAX_NAME_LENGTH = 200
OUTLIER = 8.0
"""Standardised states are cut here: a few dimensions of an LM take huge values on a few tokens."""


class Elicitor:
    def __init__(self, data: Dataset, context: Context) -> None:
        self.data, self.context, self.settings = data, context, context.settings.guidance
        self.names = [name[:MAX_NAME_LENGTH].rstrip() for name in data.entities.names]
        self.store = FolderStore.on_disk(cache_home() / "larks")
        self.store.scope = identity(context.settings.backbone, context.device)

    def updated(self, old: Tensors) -> Tensors:
        """`old` with the session's new entities and relations, on the CPU."""
        settings, tensors = self.settings, {name: tensor.cpu() for name, tensor in old.items()}
        names = self.names[len(old.get("states", ())) :]
        if settings.embedding_pull:
            states = self._cached(
                ("embeddings", settings.embedder, names), lambda: embed(settings.embedder, names, self.context.device)
            )
        else:
            states = self._cached(
                ("states", settings.layer, names), lambda: entity_states(self.context.backbone, names, settings.layer)
            )
        if not old:
            tensors = {"centre": states.mean(0), "spread": states.std(0, correction=0).clamp(min=1e-6)}
        centred = states - tensors["centre"]
        _append(tensors, "states", (centred / tensors["spread"]).clamp(-OUTLIER, OUTLIER).half())
        if settings.embedding_pull:
            return tensors
        if not old:
            tensors["basis"] = self._cached(
                ("basis", settings.layer, settings.rank, names), lambda: principal_directions(centred, settings.rank)
            )
        _append(tensors, "coordinates", F.pad(settings.correction * centred @ tensors["basis"].T, (0, 1), value=1))
        return tensors | {"maps": self._maps(tensors)}

    def _maps(self, tensors: Tensors) -> Tensor:
        settings, basis = self.settings, tensors["basis"]
        maps = padded(tensors.get("maps", torch.empty(0, len(basis) + 1, basis.shape[1])), 2 * len(self.data.relations))
        facts = training_facts(self.data, len(self.data.sessions) - 1, self.context.settings.noise)
        new = np.setdiff1d(facts[:, 1], np.flatnonzero(maps[::2, -1].any(1)))
        if not len(new):
            return maps
        names = [self.data.relations.names[relation][:MAX_NAME_LENGTH] for relation in new]
        written = self.store.fetch(
            "templates",
            (names, settings.embedder, settings.examples, settings.templates),
            lambda: {"templates.json": json.dumps(write_templates(self.context.backbone, names, settings))},
        )
        examples = sample_examples(
            facts, new, json.loads(written["templates.json"]), self.names, settings.facts * settings.tries
        )

        def elicit() -> Tensor:
            prompts = choose_prompts(self.context.backbone, examples, settings.facts)
            return relation_maps(self.context.backbone, prompts, settings.layer, tensors["centre"], basis)

        texts = [[vars(example) for example in mine] for mine in examples]
        key = ("maps", settings.layer, settings.facts, texts, tensors["centre"].numpy(), basis.numpy())
        maps[(2 * new[:, None] + (0, 1)).ravel()] = self._cached(key, elicit)
        return maps

    def _cached(self, key: tuple[object, ...], compute: Callable[[], Tensor]) -> Tensor:
        return self.store.fetch(str(key[0]), key, lambda: {TENSORS: {"value": compute()}})[TENSORS]["value"]


def principal_directions(centred: Tensor, rank: int | None) -> Tensor:
    """[rank, width], orthonormal. Without a rank, the identity."""
    if rank is None or rank >= centred.shape[1]:
        return torch.eye(centred.shape[1])
    return torch.linalg.eigh((centred.T @ centred).double()).eigenvectors[:, -rank:].T.flip(0).float().contiguous()


def _append(tensors: Tensors, name: str, rows: Tensor) -> None:
    tensors[name] = torch.cat([tensors.get(name, rows[:0]), rows])
