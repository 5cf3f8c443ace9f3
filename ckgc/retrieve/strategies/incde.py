from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import Field

from ckgc.data.facts import Facts
from ckgc.retrieve.frontier import hops_from_old
from ckgc.retrieve.hooks import Later, Pull, Stage, Strategy
from ckgc.retrieve.model import TABLES, fact_counts, padded
from ckgc.settings import NOT_IN_FIRST_SESSION, StrategySettings


class IncDeOptions(StrategySettings):
    weight: Later = 10.0
    """The weight of the distillation."""
    frozen_epochs: Annotated[int, Field(ge=0), NOT_IN_FIRST_SESSION] = 2
    """Epochs at the start of each layer in which the old rows are frozen."""
    max_layers: Annotated[int, Field(ge=1), NOT_IN_FIRST_SESSION] = 3
    """Facts further from the old graph join the last layer."""


class IncDe(Strategy):
    """New facts are learned layer by layer from the old graph outwards, each distilling the one before."""

    Options = IncDeOptions

    def begin(self) -> None:
        self.distillation: list[Pull] = []

    def layers(self) -> list[Facts]:
        facts, entities = self.lesson.facts, len(self.lesson.weights["entity"])
        hops = hops_from_old(facts, entities, self.lesson.old_sizes()["entity"])[facts[:, ::2]].min(axis=1)
        depth = hops.clip(max=self.options.max_layers - 1)
        return [facts[depth == level] for level in np.unique(depth)]

    def stages(self) -> Iterator[Stage]:
        lesson = self.lesson
        if not lesson.old:
            yield from super().stages()
            return
        seen = {table: padded(lesson.old[f"{table}.count"], len(lesson.weights[table])) for table in TABLES}
        for layer in self.layers():
            # Central rows are held harder. A row that nothing has trained yet is free.
            held = {table: count.log1p()[:, None] / count[count > 0].log1p().mean() for table, count in seen.items()}
            self.distillation = [
                Pull(table, self.options.weight / 2 * held[table], lesson.weights[table].clone(), huber=1.0)
                for table in TABLES
            ]
            frozen_epochs = min(self.options.frozen_epochs, lesson.epochs // 2)
            yield Stage(layer, frozen_epochs, frozen=lesson.old_sizes())
            yield Stage(layer, lesson.epochs - frozen_epochs)
            for table, count in fact_counts(lesson.rows(layer), lesson.weights).items():
                seen[table] += count

    def pulls(self) -> list[Pull]:
        return self.distillation
