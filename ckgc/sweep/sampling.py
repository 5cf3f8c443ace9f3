"""Which settings each trial gets."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ckgc.errors import UserError
from ckgc.hashing import digest, random_for, seed_for
from ckgc.journal import Trial
from ckgc.sweep.space import Range, Space

DRAWS = 200
"""Tries to find a setting that is valid and new, before the space counts as used up."""
RANDOM_STARTS = 5


class Sampler:
    """Trial n depends on the space and the trials before it, so a resumed sweep goes on as it would have."""

    def __init__(self, space: Space, device_type: str) -> None:
        self.space, self.device_type = space, device_type
        grids = {key: each.grid for key, each in space.search.items() if each.grid}
        self.drawn = {key: each for key, each in space.search.items() if not each.grid}
        self.points = [dict(zip(grids, values, strict=True)) for values in itertools.product(*grids.values())]
        self.refusal: UserError | None = None

    def plan(self) -> list[Trial]:
        """Every trial, drawn at random."""
        trials: list[Trial] = []
        for data, variant in self.space.groups:
            seen: set[str] = set()
            open_points = dict(enumerate(self.points))
            while open_points and len(seen) < self.space.trials_per_group:
                for index, point in list(open_points.items())[: self.space.trials_per_group - len(seen)]:
                    draws = (point | draw for draw in self._draws(len(seen)))
                    trial = self._first_valid(len(trials), data, variant, draws, seen)
                    if trial is None:
                        del open_points[index]
                    else:
                        trials.append(trial)
            if not seen:
                raise self.refusal or UserError("The space has no trial.")
        return trials

    def informed(self, planned: Trial, trials: Sequence[Trial]) -> Trial:
        """With Optuna, the planned trial's draws give way to what the results so far suggest."""
        peers = [trial for trial in trials if (trial.data, trial.variant) == (planned.data, planned.variant)]
        told = [trial for trial in peers if trial.status in ("finished", "pruned")]
        if self.space.algorithm != "optuna" or len(told) < RANDOM_STARTS or not self.drawn:
            return planned
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        ranges = {key: _distribution(each) for key, each in self.drawn.items()}
        sampler = optuna.samplers.TPESampler(n_startup_trials=0, seed=seed_for("optuna", planned.number) % 2**32)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for trial in told:
            # Figures of different sessions do not compare, so getting further counts first.
            value = len(trial.steps) + (trial.valid()["mean"] or 0)
            drawn = {key: trial.values[key] for key in ranges}
            study.add_trial(optuna.trial.create_trial(params=drawn, distributions=ranges, value=value))
        seen = {digest(trial.values) for trial in peers}
        asked = (planned.values | study.ask(ranges).params for _ in range(20))
        return self._first_valid(planned.number, planned.data, planned.variant, asked, seen) or planned

    def _draws(self, position: int) -> Iterator[dict[str, Any]]:
        random = random_for("trial", position)
        for _ in range(DRAWS if self.drawn else 1):
            yield {key: _draw(each, random) for key, each in self.drawn.items()}

    def _first_valid(
        self, number: int, data: str, variant: str, draws: Iterable[dict[str, Any]], seen: set[str]
    ) -> Trial | None:
        """The trial of the first values that are valid and not among `seen`, which they then join."""
        for values in (each for each in draws if digest(each) not in seen):
            try:
                settings = self.space.settings(variant, values).for_device(self.device_type).dotted()
            except UserError as error:
                self.refusal = error
                continue
            if "reranker.k_rerank" in self.space.search and not settings["reranker.k_scored"]:
                settings["reranker.k_scored"] = max(map(int, self.space.search["reranker.k_rerank"].extremes()))
            seen.add(digest(values))
            return Trial(number, data, variant, {key: values[key] for key in self.space.search}, settings)
        return None


def _draw(each: Range, random: np.random.Generator) -> Any:
    if each.choice:
        return each.choice[random.integers(len(each.choice))]
    if each.randint:
        return int(random.integers(*each.randint))
    low, high = each.uniform or each.loguniform or (0, 0)
    drawn = random.uniform(low, high) if each.uniform else np.exp(random.uniform(np.log(low), np.log(high)))
    return min(max(float(f"{drawn:.4g}"), low), high)


def _distribution(each: Range) -> Any:
    from optuna import distributions

    if each.choice:
        return distributions.CategoricalDistribution(each.choice)
    if each.randint:
        return distributions.IntDistribution(each.randint[0], each.randint[1] - 1)
    low, high = each.uniform or each.loguniform or (0, 0)
    return distributions.FloatDistribution(low, high, log=each.loguniform is not None)
