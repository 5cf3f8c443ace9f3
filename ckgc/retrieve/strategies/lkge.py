import torch
from torch import Tensor

from ckgc.retrieve.hooks import Later, Pull, Strategy
from ckgc.retrieve.matches import Distance
from ckgc.retrieve.model import TABLES
from ckgc.settings import StrategySettings


class LkgeOptions(StrategySettings):
    pull: Later = 3.0
    """The weight of the pull to the old rows."""
    rebuild: Later = 0.1
    """The weight of the mean squared distance between the rows and their rebuilt values."""


class Lkge(Strategy):
    """Rows are rebuilt from their neighbours; new rows start from that, and old rows are pulled to their past."""

    Options = LkgeOptions

    def begin(self) -> None:
        self.rows = self.lesson.rows(self.lesson.facts)
        if not self.lesson.old:
            return
        old = self.lesson.old_sizes()
        is_old = self.rows < self.rows.new_tensor([old["entity"], old["relation"], old["entity"]])
        for table, target in (("entity", 2), ("relation", 1)):
            from_old_rows = (is_old.sum(1) == 2) & ~is_old[:, target]
            total, count = self._rebuilt(table, self.rows[from_old_rows])
            weights = self.lesson.weights[table]
            weights.copy_(torch.where(count > 0, total / count, weights))

    def pulls(self) -> list[Pull]:
        pulls = []
        for table in TABLES if self.lesson.old else ():
            old, old_count = self.lesson.old[table], self.lesson.old[f"{table}.count"][:, None]
            pulls.append(Pull(table, self.options.pull * self.lesson.old_share(table).square(), old))
            total, count = self._rebuilt(table, self.rows)
            weight = (count > 0) * (self.options.rebuild / len(total))
            total[: len(old)] += old * old_count
            count[: len(old)] += old_count
            pulls.append(Pull(table, weight, total / count.clamp(min=1)))
        return pulls

    @torch.no_grad()
    def _rebuilt(self, table: str, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The sum of what each fact says that a row should be, and the number of such facts."""
        scorer, weights = self.lesson.model.scorer, self.lesson.weights
        total, count = torch.zeros_like(weights[table]), weights[table].new_zeros(len(weights[table]), 1)
        for part in rows.split(2048):
            entities = weights["entity"][part[:, 0]]
            said: Tensor | None
            if table == "entity":
                targets, said = part[:, 2], scorer.query(entities, weights["relation"][part[:, 1]], weights)
            else:
                answers = scorer.prepare(weights["entity"][part[:, 2]])
                targets, said = part[:, 1], scorer.relation_between(scorer.prepare(entities), answers)
            if said is None:
                break
            if self.lesson.settings.normalize or not isinstance(scorer.match, Distance):
                # The score fixes only the direction, so the length is that of a typical old row.
                said = torch.nn.functional.normalize(said) * self.lesson.old[table][:2048].norm(dim=1).mean()
            total.index_add_(0, targets, said)
            count.index_add_(0, targets, count.new_ones(len(part), 1))
        return total, count
