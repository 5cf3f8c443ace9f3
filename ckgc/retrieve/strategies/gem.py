import torch

from ckgc.retrieve.objective import Objective
from ckgc.retrieve.strategies.emr import WithMemory
from ckgc.retrieve.tape import Gradient, Gradients, Tape


class Gem(WithMemory):
    """Gradient episodic memory: a step that would raise the memory's loss is projected until it does not."""

    def begin(self) -> None:
        self.rows = self.lesson.rows(self.remembered)

    def adjust(self, gradients: Gradients, objective: Objective) -> Gradients:
        if not len(self.rows):
            return gradients
        order = torch.randperm(len(self.rows), generator=self.lesson.generator, device=self.rows.device)
        tape = Tape({name: weight.detach() for name, weight in self.lesson.weights.items()})
        recalled = self.rows[order[: self.lesson.settings.batch_size]]
        return project(gradients, tape.gradients(objective.score(tape, recalled).loss))


def project(gradients: Gradients, memory: Gradients) -> Gradients:
    """The nearest gradients whose product with the memory's is not negative."""
    product = norm = 0.0
    for table, new in gradients.items():
        old = memory[table]
        product += float((new.values[torch.isin(new.ids, old.ids)] * old.values[torch.isin(old.ids, new.ids)]).sum())
        norm += float(old.values.square().sum())
    if product >= 0:
        return gradients
    return {table: _combined(new, memory[table], -product / norm) for table, new in gradients.items()}


def _combined(new: Gradient, old: Gradient, share: float) -> Gradient:
    ids, slots = torch.cat([new.ids, old.ids]).unique(return_inverse=True)
    in_new, in_old = slots.split([len(new.ids), len(old.ids)])
    rows, values = new.rows.new_zeros(2, len(ids), new.rows.shape[1])
    rows[in_old], rows[in_new], values[in_new] = old.rows, new.rows, new.values
    values.index_add_(0, in_old, old.values, alpha=share)
    return Gradient(ids, torch.zeros_like(ids).index_copy_(0, in_new, new.visits), rows, values)
