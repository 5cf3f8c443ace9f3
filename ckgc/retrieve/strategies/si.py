from dataclasses import replace

import torch

from ckgc.parts import Tensors
from ckgc.retrieve.hooks import Later, Pull, Strategy
from ckgc.retrieve.model import TABLES, padded
from ckgc.retrieve.objective import Objective
from ckgc.retrieve.tape import Gradients
from ckgc.settings import Rate, StrategySettings


class SiOptions(StrategySettings):
    weight: Later = 0.5
    """The weight of the pull."""
    damping: Rate = 0.1
    """ξ, which bounds the importance of a number that hardly moved."""


class Si(Strategy):
    """Synaptic intelligence: a pull on each number, weighted by how much of the loss its path removed."""

    Options = SiOptions

    def begin(self) -> None:
        self.start = {table: self.lesson.weights[table].clone() for table in TABLES}
        self.path = {table: torch.zeros_like(start) for table, start in self.start.items()}
        self.last: Gradients = {}

    def pulls(self) -> list[Pull]:
        return [
            Pull(table, self.options.weight * omega, self.lesson.old[table]) for table, omega in self.memory.items()
        ]

    def adjust(self, gradients: Gradients, objective: Objective) -> Gradients:
        self._integrate_last_step()
        self.last = {table: replace(each, values=each.values.clone()) for table, each in gradients.items()}
        return gradients

    def end_epoch(self) -> None:
        self._integrate_last_step()

    def _integrate_last_step(self) -> None:
        while self.last:
            table, before = self.last.popitem()
            moved = self.lesson.weights[table].index_select(0, before.ids).sub_(before.rows)
            self.path[table].index_add_(0, before.ids, moved.mul_(before.values).neg_())

    def finish(self) -> Tensors:
        importance = {}
        for table, path in self.path.items():
            travelled = (self.lesson.weights[table] - self.start[table]).square()
            importance[table] = path.clamp(min=0) / (travelled + self.options.damping)
            importance[table] += padded(self.memory.get(table, path[:0]), len(path))
        return importance
