from ckgc.parts import Tensors
from ckgc.retrieve.hooks import Strategy


class Cwr(Strategy):
    """Copy weights with re-initialisation: train afresh, then average with the old rows by fact count."""

    starts_afresh = True

    def finish(self) -> Tensors:
        for table, size in self.lesson.old_sizes().items():
            if size:
                old_share = self.lesson.old_share(table)
                self.lesson.weights[table][:size].lerp_(self.lesson.old[table], old_share)
        return {}
