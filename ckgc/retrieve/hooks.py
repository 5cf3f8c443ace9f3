"""What a continual strategy or a guidance sees of a session, and what it may add to training."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

import torch
from torch import Tensor

from ckgc.data.facts import Facts, both_directions
from ckgc.parts import Tensors
from ckgc.retrieve.model import TABLES, Model
from ckgc.retrieve.objective import Batch, Objective
from ckgc.retrieve.tape import Gradients
from ckgc.settings import NOT_IN_FIRST_SESSION, RetrieverSettings, StrategySettings, Weight

Later = Annotated[Weight, NOT_IN_FIRST_SESSION]
"""A weight that does nothing in session 0, so that a sweep trains that session once for all its values."""


@dataclass(frozen=True)
class Lesson:
    """One session as a learner sees it."""

    settings: RetrieverSettings
    session: int
    facts: Facts
    """This session's training facts."""
    old_facts: tuple[Facts, ...]
    """Earlier sessions' training facts: empty unless the strategy declares `uses_old_facts`."""
    old: Tensors
    """The weights before this session, not to be changed. Empty in session 0."""
    weights: Tensors
    """The weights in training: the old ones, with new rows, and counts that include this session."""
    generator: torch.Generator

    @property
    def epochs(self) -> int:
        return self.settings.epochs

    @property
    def model(self) -> Model:
        return Model(self.settings, self.weights)

    def rows(self, facts: Facts) -> Tensor:
        """[2n, 3] on the device: the tail queries, then the head queries, with their answers."""
        return torch.from_numpy(both_directions(facts)).to(self.generator.device)

    def old_sizes(self) -> dict[str, int]:
        return {table: len(self.old.get(table, ())) for table in TABLES}

    def old_share(self, table: str) -> Tensor:
        """[old rows, 1]: the share of each old row's facts that came before this session."""
        old = self.old[f"{table}.count"]
        return (old / self.weights[f"{table}.count"][: len(old)].clamp(min=1))[:, None]


@dataclass(frozen=True)
class Stage:
    """A stretch of training on one set of facts."""

    facts: Facts
    epochs: int
    frozen: dict[str, int] = field(default_factory=dict)
    """Per table, how many of the first rows stay as they are. Freezing any also freezes the network."""


@dataclass(frozen=True)
class Pull:
    """The penalty Σ weight · (x − anchor)² on a table's first `len(weight)` rows."""

    table: str
    weight: Tensor
    """[n, 1], or [n, dim] for a weight per number."""
    anchor: Tensor | None = None
    """[n, dim], or None for the origin."""
    huber: float | None = None
    """Beyond this distance the penalty grows linearly."""


class Plugin:
    """Hooks that strategies and guidance have in common."""

    def parameters(self) -> list[dict[str, Any]]:
        """Its own trainable tensors, as parameter groups for Adam."""
        return []

    def offset(self, table: str, ids: Tensor) -> Tensor | None:
        """A term added to these rows during the session, and folded into them at its end."""
        return None

    def loss(self, batch: Batch, progress: float) -> Tensor | None:
        """A term added to the batch's summed loss. `progress` runs from 0 to 1 over the stage."""
        return None


class Strategy(Plugin):
    """A continual method. One instance serves one session; `finish` returns what the next one gets."""

    Options: ClassVar[type[StrategySettings]] = StrategySettings
    uses_old_facts: ClassVar[bool] = False
    starts_afresh: ClassVar[bool] = False
    """Whether each session starts from new weights and a new optimizer."""

    def __init__(self, options: Any, lesson: Lesson, memory: Tensors) -> None:
        self.options, self.lesson, self.memory = options, lesson, memory

    def begin(self) -> None:
        """Prepare the session, for example by setting new rows."""

    def stages(self) -> Iterator[Stage]:
        yield Stage(self.lesson.facts, self.lesson.epochs)

    def pulls(self) -> list[Pull]:
        """The penalties of the coming epoch."""
        return []

    def adjust(self, gradients: Gradients, objective: Objective) -> Gradients:
        """See or change a step's task gradients, before the penalties are added."""
        return gradients

    def end_epoch(self) -> None:
        """Called after an epoch's last step."""

    def finish(self) -> Tensors:
        """End the session, and return the memory to keep."""
        return {}
