"""Evaluating the winners on the test facts."""

import logging
from collections import Counter
from collections.abc import Mapping

import ray

from ckgc import journal
from ckgc.errors import UserError
from ckgc.sweep import summary
from ckgc.sweep.referee import Referee
from ckgc.sweep.worker import RESTARTS, Job, evaluate_winner
from ckgc.terminal import track

log = logging.getLogger(__name__)


def evaluate_winners(job: Job, referee: Referee, sources: Mapping[str, str]) -> None:
    """Only now are test facts looked at. The best trial's first seed becomes a run folder."""
    winners = journal.winners(referee.trials)
    best = summary.best_trial(referee.trials)
    stale = best is not None and not summary.holds_run_of(job.folder, best)
    tasks = [
        (trial, seed, sources[trial.data], keep)
        for trial in winners
        for seed in job.seeds
        if (keep := stale and trial is best and seed == job.seeds[0]) or str(seed) not in trial.tests
    ]
    if not tasks:
        return
    log.info("Evaluating %s on the test facts.", "the best trial" if len(winners) == 1 else f"{len(winners)} winners")
    test = ray.remote(num_cpus=job.share.cpu, num_gpus=job.share.gpu, max_retries=RESTARTS)(evaluate_winner)
    started = [(trial, seed, test.remote(job, trial, seed, *rest)) for trial, seed, *rest in tasks]
    for trial, seed, pending in track(started, "Testing"):
        try:
            result = ray.get(pending)
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            raise UserError(
                f"Trial {trial.number} could not be tested: {cause}\nMend the cause and use --resume."
            ) from None
        # Testing found every stage stored, so the time of training is the trial's own.
        spent = Counter[str]()
        for row in (row for step in trial.steps for row in step["seeds"] if row["seed"] == seed):
            spent.update(row["phases"])
        spent["evaluation"] += result["seconds"]["evaluation"]
        trial.tests[str(seed)] = result | {"seconds": {phase: round(seconds, 3) for phase, seconds in spent.items()}}
        journal.save(job.folder, trial)
