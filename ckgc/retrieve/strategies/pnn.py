from collections.abc import Iterator

from ckgc.retrieve.hooks import Stage, Strategy


class Pnn(Strategy):
    """Progressive networks: old rows are frozen, and only new rows learn."""

    def stages(self) -> Iterator[Stage]:
        yield Stage(self.lesson.facts, self.lesson.epochs, frozen=self.lesson.old_sizes())
