"""A sweep from start to end."""

import logging
import signal
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
from ray import tune

from ckgc import journal
from ckgc.data.dataset import Dataset
from ckgc.errors import UserError
from ckgc.folder import Folder
from ckgc.hardware import default_device
from ckgc.journal import Trial
from ckgc.manifest import read_manifest
from ckgc.presets import from_dotted
from ckgc.run import check_before_training
from ckgc.sweep import autoscaling, cluster, display, setup, summary
from ckgc.sweep.claims import running_claims
from ckgc.sweep.connection import connected
from ckgc.sweep.estimate import estimate
from ckgc.sweep.lock import locked
from ckgc.sweep.referee import Referee, RefereeCallback, RefereeScheduler, RefereeSearcher
from ckgc.sweep.sampling import Sampler
from ckgc.sweep.space import Space, load_space
from ckgc.sweep.worker import Job, TrialActor, evaluate_winner
from ckgc.terminal import track

log = logging.getLogger(__name__)

RESTARTS = 3
"""How often a trial is started again after its process or node has died."""


def run_sweep(
    space: str | Path | Mapping[str, Any] | None = None,
    *,
    data: str | Path | None = None,
    out: str | Path | None = None,
    trials: int | None = None,
    seeds: Sequence[int] | None = None,
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    dry_run: bool = False,
    max_hours: float | None = None,
    callbacks: Sequence[Any] = (),
) -> dict[str, Any]:
    """Run a sweep and return its summary.json; with `dry_run`, only its plan. `callbacks` are Tune's."""
    if resume and out is None:
        raise UserError("--resume needs --out, the sweep's folder.")
    folder = setup.choose_folder(out, Path(space or "demo").stem if not isinstance(space, Mapping) else "sweep")
    if space is None and resume and folder.has("sweep.json"):
        stored = read_manifest(folder, "sweep")
        space = stored["space"] | {"data": [each["source"] for each in stored["data"].values()]}
    overrides = {"data": data and str(data), "trials": trials, "seeds": seeds}
    parsed = load_space("demo" if space is None else space, overrides, settings or {})
    planned = _plan(
        parsed, default_device().type if parsed.resources.gpu == "auto" else _device_type(parsed.resources.gpu)
    )[1]
    datasets = setup.load_data(parsed, from_dotted(planned[0].settings).data)
    if dry_run:
        return estimate(parsed, planned, datasets)
    manifest = setup.manifest_of(parsed, datasets)
    with locked(folder):
        setup.check_folder(folder, manifest, resume)
        with connected(), running_claims() as claims:
            _execute(parsed, datasets, folder, manifest, claims, max_hours, callbacks)
        return summary.write(folder)


def _device_type(gpu: float) -> str:
    return "cuda" if gpu else "cpu"


def _plan(space: Space, device_type: str) -> tuple[Sampler, list[Trial]]:
    sampler = Sampler(space, device_type)
    planned = sampler.plan()
    labels = {source: setup.label(source, space.data) for source in space.data}
    for trial in planned:
        trial.data = labels[trial.data]
    return sampler, planned


def _execute(
    space: Space,
    datasets: dict[str, Dataset],
    folder: Folder,
    manifest: dict[str, Any],
    claims: Any,
    max_hours: float | None,
    callbacks: Sequence[Any],
) -> None:
    share = cluster.share_of(space.resources)
    is_new = not folder.has("sweep.json")
    if not is_new:
        manifest = read_manifest(folder, "sweep")
    # The device decides the default backbone, which must not change when a sweep resumes elsewhere.
    sampler, planned = _plan(space, manifest.setdefault("device", _device_type(share.gpu)))
    distinct = {
        (trial.data, settings.backbone, settings.guidance): settings
        for trial in planned
        for settings in [from_dotted(trial.settings)]
    }
    for (name, *_), settings in distinct.items():
        check_before_training(datasets[name], settings)
    manifest["trials"] = len(planned)
    if max_hours and max_hours != manifest.get("max_hours"):
        manifest |= {"max_hours": max_hours, "clock_start": time.time()}
    folder.write_json("sweep.json", manifest)
    try:
        cluster.check_storage(folder)
    except UserError:
        if is_new:
            folder.delete("sweep.json")
        raise

    log.info("Results go to %s", folder.shown)
    log.info(
        "%d trials × %d seeds, %d at a time, each with %s.",
        len(planned),
        len(space.seeds),
        share.slots(),
        share.bundle,
    )
    for note in (note for data in datasets.values() for note in data.notes):
        log.info(note)
    job = Job(
        folder,
        {name: ray.put(data) for name, data in datasets.items()},
        space.seeds,
        share,
        space.share,
        claims,
    )
    referee = Referee(folder, sampler, planned, {name: len(data.sessions) for name, data in datasets.items()})
    for name in (folder / "stages").names(unfinished=True):
        (folder / "stages").delete(name)

    budget = _seconds_left(manifest, referee.trials)
    started = time.monotonic()
    with display.live(referee), _terminate_as_interrupt():
        if not all(trial.is_over for trial in referee.trials) or not folder.has("summary.json"):
            folder.delete("summary.json")
            _tune(job, referee, budget, callbacks)
        if not all(trial.is_over for trial in referee.trials):
            if budget is None or time.monotonic() - started < budget:
                raise KeyboardInterrupt
            log.info("The time is up. --resume goes on from here.")
            folder.write_json("sweep.json", manifest | {"max_hours": None})
        _test_winners(job, referee, {name: each["source"] for name, each in manifest["data"].items()})
    if all(trial.is_over for trial in referee.trials):
        (folder / "stages").remove()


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


def _test_winners(job: Job, referee: Referee, sources: Mapping[str, str]) -> None:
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
    for (trial, seed, *_), pending in zip(
        track(tasks, "Testing"), [test.remote(job, *task) for task in tasks], strict=True
    ):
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
