"""A sweep's record of its trials: one JSON file each, replaced whole after every session.

It is all that resuming and reporting need, so neither depends on Tune's own state.
"""

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from ckgc.evaluate.metrics import RANK_METRICS, Metrics, over_seeds
from ckgc.folder import Folder

Status = Literal["waiting", "running", "finished", "pruned", "failed"]


@dataclass
class Trial:
    """One setting with all its seeds."""

    number: int
    data: str
    variant: str
    values: dict[str, Any]
    """The searched settings."""
    settings: dict[str, Any]
    """All settings, by dotted key."""
    status: Status = "waiting"
    steps: list[dict[str, Any]] = field(default_factory=list)
    """Per session: `seeds`, a list of validation metrics with their seed and seconds; and where and when it ran."""
    error: str | None = None
    tests: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For a winner, each seed's metrics.json."""

    @property
    def is_over(self) -> bool:
        return self.status in ("finished", "pruned", "failed")

    def valid(self, metric: str = "mrr", step: int = -1) -> Metrics:
        return over_seeds(row[metric] for row in self.steps[step]["seeds"]) if self.steps else over_seeds([])

    def over_seeds(self, split: str) -> dict[str, Metrics]:
        if split == "valid":
            return {metric: self.valid(metric) for metric in RANK_METRICS}
        return {metric: over_seeds(result[split][metric] for result in self.tests.values()) for metric in RANK_METRICS}


def file_name(number: int) -> str:
    return f"trials/{number:04}.json"


def save(sweep: Folder, trial: Trial) -> None:
    sweep.write_json(file_name(trial.number), asdict(trial))


def read(sweep: Folder, number: int) -> Trial:
    return Trial(**sweep.read_json(file_name(number)))


def read_all(sweep: Folder) -> list[Trial]:
    stems = (name.removesuffix(".json") for name in (sweep / "trials").names())
    return [read(sweep, number) for number in sorted(int(stem) for stem in stems if stem.isdecimal())]


def ranked(trials: list[Trial]) -> list[Trial]:
    """The finished trials, best mean validation MRR first."""
    return sorted(
        (trial for trial in trials if trial.status == "finished"), key=lambda trial: -(trial.valid()["mean"] or 0)
    )


def standings(trials: list[Trial]) -> list[Trial]:
    """Those that got furthest first, and the best among them. Figures of different sessions do not compare."""
    return sorted(trials, key=lambda trial: (-len(trial.steps), -(trial.valid()["mean"] or 0)))


def tally(trials: list[Trial]) -> str:
    return ", ".join(f"{count} {status}" for status, count in Counter(trial.status for trial in trials).items())


def winners(trials: list[Trial]) -> list[Trial]:
    """The best trial of each data set and variant, best first."""
    best: dict[tuple[str, str], Trial] = {}
    for trial in ranked(trials):
        best.setdefault((trial.data, trial.variant), trial)
    return list(best.values())


def rows(trials: list[Trial]) -> list[dict[str, Any]]:
    """The rows of trials.csv: one per trial, seed and session. A trial that never reported has one, without figures."""
    table = []
    for trial in trials:
        about = {"trial": trial.number, "data": trial.data, "variant": trial.variant, "status": trial.status}
        reported = [
            {"seed": row["seed"], "session": session}
            | {f"valid_{metric}": row[metric] for metric in RANK_METRICS}
            | {"seconds": row["seconds"]}
            for session, step in enumerate(trial.steps)
            for row in step["seeds"]
        ]
        table += [about | trial.values | figures | {"error": trial.error} for figures in reported or [{}]]
    return table
