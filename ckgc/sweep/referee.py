"""The driver's side of a sweep: handing out trials, journalling their results, and pruning with ASHA."""

import json
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ray.tune import Callback
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from ckgc import journal
from ckgc.folder import Folder
from ckgc.journal import Trial
from ckgc.presets import from_dotted
from ckgc.store import families
from ckgc.sweep.sampling import Sampler


class Referee:
    def __init__(self, folder: Folder, sampler: Sampler, planned: list[Trial], sessions: dict[str, int]) -> None:
        self.folder, self.sampler, self.sessions = folder, sampler, sessions
        self.on_change: Callable[[Trial], None] = lambda trial: None
        recorded = journal.read_all(folder)
        self.trials = recorded + planned[len(recorded) :]
        self._journalled, self._handed_out = len(recorded), 0
        self._families: dict[int, set[str]] = {}
        self._asha = None
        if sampler.space.prunes and (last := max(sessions.values()) - 1) > 1:
            # β and λ_h do nothing in session 0, so ASHA's clock starts after it: rungs at sessions 1, 3, 9 and so on.
            self._asha = ASHAScheduler("session", "mrr", "max", last, 1, sampler.space.reduction)
        for trial in recorded:
            if trial.status == "failed":  # Its cause may have been mended.
                trial.status, trial.error = "running", None
                journal.save(folder, trial)
            # Telling ASHA the journalled results again rebuilds its rungs.
            for session in range(len(trial.steps)):
                self._should_prune(trial, session)

    def __reduce__(self) -> tuple[Any, ...]:
        """Tune pickles its configuration. The journal holds the referee's state, so nothing of it goes there."""
        return (type(None), ())

    @property
    def is_done(self) -> bool:
        return all(trial.is_over for trial in self.trials)

    def next_trial(self) -> Trial | None:
        """After a resume the journalled trials come again, so that the Tune experiment is whole."""
        if self._handed_out == len(self.trials):
            return None
        number, self._handed_out = self._handed_out, self._handed_out + 1
        if number >= self._journalled:
            self.trials[number] = self.sampler.informed(self.trials[number], self.trials[:number])
            self._families.pop(number, None)
            journal.save(self.folder, self.trials[number])
        return self.trials[number]

    def goes_on(self, number: int, result: dict[str, Any]) -> bool:
        """Record a step's result, and decide."""
        trial, session = self.trials[number], result["session"]
        if "error" in result:
            self.fail(number, result["error"])
            return False
        if session < len(trial.steps):
            return session + 1 < len(trial.steps) or not trial.is_over
        trial.steps.append(json.loads(result["step"]))
        if len(trial.steps) == self.sessions[trial.data]:
            trial.status = "finished"
        else:
            trial.status = "pruned" if self._should_prune(trial, session) else "running"
        self.record(trial)
        return not trial.is_over

    def fail(self, number: int, cause: str) -> None:
        trial = self.trials[number]
        if not trial.is_over:
            trial.status, trial.error = "failed", cause
            self.record(trial)

    def record(self, trial: Trial) -> None:
        try:
            journal.save(self.folder, trial)
        except OSError:  # The disk may be full. What the trial no longer needs makes room.
            self.tidy()
            journal.save(self.folder, trial)
        if trial.is_over:
            self.tidy()
        self.on_change(trial)

    def tidy(self) -> None:
        """Delete the stored stages that neither a trial still to run nor a winner can use."""
        needed: set[str] = set()
        for trial in [each for each in self.trials if not each.is_over] + journal.winners(self.trials):
            if trial.number not in self._families:
                self._families[trial.number] = families(from_dotted(trial.settings))
            needed |= self._families[trial.number]
        stages = self.folder / "stages"
        for name in stages.names():
            if name.partition("-")[0] not in needed:
                stages.delete(name)

    def _should_prune(self, trial: Trial, session: int) -> bool:
        if self._asha is None or session + 1 == self.sessions[trial.data]:
            return False
        entry = SimpleNamespace(trial_id=trial.number)
        self._asha.on_trial_add(None, entry)
        result = {"session": session, "mrr": trial.valid(step=session)["mean"]}
        return self._asha.on_trial_result(None, entry, result) == TrialScheduler.STOP


class RefereeSearcher(Searcher):
    def __init__(self, referee: Referee) -> None:
        super().__init__("valid_mrr", "max")
        self.referee = referee

    def suggest(self, trial_id: str) -> dict[str, Any] | str:
        trial = self.referee.next_trial()
        if trial is None:
            return Searcher.FINISHED
        return {"trial": trial.number, "data": trial.data, "variant": trial.variant, **trial.values}

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """The referee has seen every result already."""

    def save(self, checkpoint_path: str) -> None:
        """The journal is the checkpoint."""


class RefereeScheduler(FIFOScheduler):
    def __init__(self, referee: Referee) -> None:
        super().__init__()
        self.referee = referee

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        return TrialScheduler.CONTINUE if self.referee.goes_on(trial.config["trial"], result) else TrialScheduler.STOP


class RefereeCallback(Callback):
    def __init__(self, referee: Referee) -> None:
        self.referee = referee

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        ours = self.referee.trials[trial.config["trial"]]
        ours.status = "running" if ours.status == "waiting" else ours.status

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        """Tune has given up restarting the trial's actor."""
        self.referee.fail(trial.config["trial"], f"Its process died again and again: {trial.get_error()}")
