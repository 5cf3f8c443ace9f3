import torch

from ckgc.parts import Tensors
from ckgc.retrieve.hooks import Later, Pull, Strategy
from ckgc.retrieve.model import TABLES, padded
from ckgc.retrieve.objective import Objective
from ckgc.retrieve.tape import Tape
from ckgc.settings import StrategySettings


class EwcOptions(StrategySettings):
    weight: Later = 3.0
    """The weight of the pull."""


class Ewc(Strategy):
    """Elastic weight consolidation: a pull on each number, weighted by its summed Fisher information."""

    Options = EwcOptions

    def pulls(self) -> list[Pull]:
        return [
            Pull(table, self.options.weight * fisher, self.lesson.old[table]) for table, fisher in self.memory.items()
        ]

    def finish(self) -> Tensors:
        lesson = self.lesson
        fisher = {table: torch.zeros_like(lesson.weights[table]) for table in TABLES}
        rows = lesson.rows(lesson.facts)
        objective = Objective(lesson.model, rows, lesson.generator)
        for batch in objective.batches():
            tape = Tape(lesson.weights)
            objective.score(tape, batch).loss.backward()
            # Each lookup's gradient is squared apart: the square of a batch's sum is not the Fisher.
            for table, lookups in tape.lookups.items():
                for ids, leaf in lookups:
                    if leaf.grad is not None:
                        fisher[table].index_add_(0, ids, leaf.grad.square())
        for table, old in self.memory.items():
            fisher[table] += padded(old, len(fisher[table]))
        return fisher
