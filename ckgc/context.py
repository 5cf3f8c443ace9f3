"""What every stage of a session works with."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import torch

from ckgc.evaluate.ranking import Ranker
from ckgc.hardware import default_device
from ckgc.retrieve.model import Model
from ckgc.settings import BackboneSettings, Settings
from ckgc.store import Store
from ckgc.terminal import busy

if TYPE_CHECKING:
    from ckgc.backbone.model import Backbone


class Backbones:
    """Holds the one loaded backbone, for as long as the same one is asked for."""

    def __init__(self) -> None:
        self._held: dict[BackboneSettings, Backbone] = {}
        self.loads = 0

    def get(self, settings: BackboneSettings, device: torch.device) -> "Backbone":
        if settings not in self._held:
            self._held.clear()
            with busy("Loading the backbone"):
                from ckgc.backbone.loading import load_backbone

                self._held[settings] = load_backbone(settings, device)
            self.loads += 1
        return self._held[settings]


@dataclass
class Context:
    settings: Settings
    seed: int
    device: torch.device = field(default_factory=default_device)
    store: Store = field(default_factory=Store)
    backbones: Backbones = field(default_factory=Backbones)
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def backbone(self) -> "Backbone":
        return self.backbones.get(self.settings.backbone, self.device)

    def ranker(self, model: Model) -> Ranker:
        return Ranker(model.scores, self.device, self.settings.evaluation.memory_mb)

    @contextmanager
    def timed(self, phase: str) -> Iterator[None]:
        """Count the time for `phase`, less any that phases inside it count."""
        start = time.perf_counter() - sum(self.seconds.values())
        yield
        self.seconds[phase] += time.perf_counter() - sum(self.seconds.values()) - start
