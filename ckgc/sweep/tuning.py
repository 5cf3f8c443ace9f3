"""Running the trials on Tune, until they are over, the time is up, or the user interrupts."""

import logging
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ray import tune

from ckgc.journal import Trial
from ckgc.sweep import autoscaling, display
from ckgc.sweep.referee import Referee, RefereeCallback, RefereeScheduler, RefereeSearcher
from ckgc.sweep.worker import RESTARTS, Job, TrialActor

log = logging.getLogger(__name__)


def run_trials(job: Job, referee: Referee, manifest: dict[str, Any], callbacks: Sequence[Any]) -> None:
    for name in (job.folder / "stages").names(unfinished=True):
        (job.folder / "stages").delete(name)
    budget, started = _seconds_left(manifest, referee.trials), time.monotonic()
    with display.live(referee), _terminate_as_interrupt():
        _tune(job, referee, budget, callbacks)
    if not referee.is_done:
        # Tune returns normally after Ctrl-C too.
        if budget is None or time.monotonic() - started < budget:
            raise KeyboardInterrupt
        log.info("The time is up. --resume goes on from here.")
        job.folder.write_json("sweep.json", manifest | {"max_hours": None})


def _seconds_left(manifest: dict[str, Any], trials: list[Trial]) -> float | None:
    """`max_hours` less the time in which some journalled step was running, so that a crash does not reset it."""
    if not manifest.get("max_hours"):
        return None
    spent, reached = 0.0, manifest["clock_start"]
    for start, end in sorted((step["started"], step["ended"]) for trial in trials for step in trial.steps):
        spent, reached = spent + max(end - max(start, reached), 0), max(reached, end)
    return max(3600 * manifest["max_hours"] - spent, 1e-3)


def _tune(job: Job, referee: Referee, budget: float | None, callbacks: Sequence[Any]) -> None:
    (job.folder / "tune").remove()
    actor = tune.with_resources(
        tune.with_parameters(TrialActor, job=job), tune.PlacementGroupFactory([job.share.bundle])
    )
    search = tune.TuneConfig(
        metric="valid_mrr",
        mode="max",
        search_alg=RefereeSearcher(referee),
        scheduler=RefereeScheduler(referee),
        num_samples=len(referee.trials),
        # Without a limit one trial is always pending, which makes an autoscaler add a node.
        max_concurrent_trials=None if autoscaling.may_grow() else job.share.slots(),
        reuse_actors=True,
        time_budget_s=budget,
        trial_dirname_creator=lambda trial: f"trial-{trial.config['trial']:04}",
    )
    run = tune.RunConfig(
        name="tune",
        storage_path=job.folder.path,
        storage_filesystem=job.folder.system,
        failure_config=tune.FailureConfig(max_failures=RESTARTS),
        checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        callbacks=[RefereeCallback(referee), *callbacks],
        verbose=0,
    )
    with display.quiet_tune():
        tune.Tuner(actor, tune_config=search, run_config=run).fit()


@contextmanager
def _terminate_as_interrupt() -> Iterator[None]:
    """Let SIGTERM end the sweep as cleanly as Ctrl-C does."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
