from collections.abc import Iterator

import numpy as np
import torch

from ckgc.data.facts import Facts, no_facts
from ckgc.parts import Tensors
from ckgc.retrieve.hooks import Stage, Strategy
from ckgc.settings import Count, StrategySettings


class MemoryOptions(StrategySettings):
    memory: Count = 5000
    """Old facts kept: a uniform sample of all facts so far."""


class WithMemory(Strategy):
    """Keeps the facts with the lowest random tickets, which is a uniform sample however many sessions pass."""

    Options = MemoryOptions
    uses_old_facts = True

    @property
    def remembered(self) -> Facts:
        return self.memory["facts"].cpu().numpy() if self.memory else no_facts()

    def finish(self) -> Tensors:
        generator = self.lesson.generator
        facts = torch.from_numpy(np.concatenate([self.remembered, self.lesson.facts])).to(generator.device)
        drawn = torch.rand(len(self.lesson.facts), generator=generator, device=generator.device)
        tickets = torch.cat([self.memory.get("tickets", drawn[:0]), drawn])
        kept = tickets.argsort()[: self.options.memory]
        return {"facts": facts[kept], "tickets": tickets[kept]}


class Emr(WithMemory):
    """Episodic memory replay: the remembered facts are trained on beside the new ones."""

    def stages(self) -> Iterator[Stage]:
        yield Stage(np.concatenate([self.remembered, self.lesson.facts]), self.lesson.epochs)
