from collections.abc import Iterator

import numpy as np

from ckgc.retrieve.hooks import Stage, Strategy


class Retrain(Strategy):
    """New weights, all facts so far."""

    uses_old_facts = True
    starts_afresh = True

    def stages(self) -> Iterator[Stage]:
        yield Stage(np.concatenate([*self.lesson.old_facts, self.lesson.facts]), self.lesson.epochs)
