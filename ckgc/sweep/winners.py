"""Evaluating the winners on the test facts."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Mapping

import ray

from ckgc import journal
from ckgc.errors import UserError
from ckgc.journal import Trial
from ckgc.sweep import summary
from ckgc.sweep.referee import Referee
from ckgc.sweep.worker import RESTARTS, Examination, Job, run_tests
from ckgc.terminal import track

log = logging.getLogger(__name__)


def evaluate_winners(job: Job, referee: Referee, sources: Mapping[str, str]) -> None:
    """Only now are test facts looked at. The best trial's first seed becomes a run folder."""
    winners = journal.winners(referee.trials)
    best = summary.best_trial(referee.trials)
    stale = best is not None and not summary.holds_run_of(job.folder, best)
    tests = [
        Examination(trial, seed, sources[trial.data], keeps_run)
        for trial in winners
        for seed in job.seeds
        if (keeps_run := stale and trial is best and seed == job.seeds[0]) or str(seed) not in trial.tests
    ]
    if not tests:
        return
    log.info("Evaluating %s on the test facts.", "the best trial" if len(winners) == 1 else f"{len(winners)} winners")
    task = ray.remote(num_cpus=job.share.cpu, num_gpus=job.share.gpu, max_retries=RESTARTS)(run_tests)
    slots = min(max(job.share.slots(), 1), len(tests))
    streams = [task.remote(job, tests[slot::slots]) for slot in range(slots)]
    for (trial, seed, *_), stream in zip(track(tests, "Testing"), itertools.cycle(streams), strict=False):
        try:
            result = ray.get(next(stream))
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            raise UserError(
                f"Trial {trial.number} could not be tested: {cause}\nMend the cause and use --resume."
            ) from None
        trial.tests[str(seed)] = result | {"seconds": _seconds(trial, seed, result["seconds"]["evaluation"])}
        journal.save(job.folder, trial)


def _seconds(trial: Trial, seed: int, testing: float) -> dict[str, float]:
    """Testing found every stage stored, so the time of training is the trial's own."""
    spent = defaultdict(float, evaluation=testing)
    for row in (row for step in trial.steps for row in step["seeds"] if row["seed"] == seed):
        for phase, seconds in row["phases"].items():
            spent[phase] += seconds
    return {phase: round(seconds, 3) for phase, seconds in spent.items()}
