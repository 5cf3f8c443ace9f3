"""What runs on the cluster: the actor that trains trial after trial, and the task that tests winners."""

import json
import os
import socket
import tempfile
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import ray
import torch
from ray import tune

from ckgc import journal
from ckgc.assessment import Figures, all_sessions, assess
from ckgc.context import Backbones, Context
from ckgc.course import train_into
from ckgc.data.dataset import Dataset
from ckgc.errors import UserError
from ckgc.evaluate.metrics import over_seeds
from ckgc.folder import Folder
from ckgc.hardware import default_device, peak_memory_mb, tune_process
from ckgc.journal import Trial
from ckgc.pipeline import State, learn_session
from ckgc.presets import from_dotted
from ckgc.run_folder import RunFolder
from ckgc.store import FolderStore
from ckgc.sweep.claims import TakenError, claimed
from ckgc.sweep.cluster import Share, not_shared

RETRY_SECONDS = 0.1
RESTARTS = 3
"""How often a trial is started again after its process or node has died."""


@dataclass(frozen=True)
class Job:
    """What all trials have in common."""

    folder: Folder
    data: dict[str, Any]
    """For each data set's name, its reference in the object store."""
    seeds: list[int]
    share: Share
    sharing: bool
    claims: Any


class Worker:
    """What an actor keeps from trial to trial: its backbone and its data, both read-only."""

    def __init__(self, job: Job) -> None:
        self.job, self.backbones = job, Backbones()
        self.device = default_device() if job.share.gpu else torch.device("cpu")
        self._data: dict[str, Dataset] = {}
        tune_process(job.share.cpu)
        if self.device.type == "cuda":
            torch.cuda.set_per_process_memory_fraction(float(job.share.gpu))

    def data(self, trial: Trial) -> Dataset:
        if trial.data not in self._data:
            self._data = {trial.data: ray.get(self.job.data[trial.data])}
        return self._data[trial.data]

    def context(self, trial: Trial, seed: int, claim: Callable[[str], AbstractContextManager[object]]) -> Context:
        scope = (self.data(trial).fingerprint, None if self.job.sharing else trial.number)
        store = FolderStore(self.job.folder / "stages", claim, scope)
        return Context(from_dotted(trial.settings), seed, self.device, store, self.backbones)

    def whereabouts(self) -> dict[str, Any]:
        return {
            "node": ray.get_runtime_context().get_node_id(),
            "pid": os.getpid(),
            "gpus": [str(gpu) for gpu in ray.get_gpu_ids()],
            "device": self.device.type,
            "backbone_loads": self.backbones.loads,
            "peak_memory_mb": peak_memory_mb(self.device),
        }


class Examination(NamedTuple):
    """One seed of a winner, to be evaluated on the test facts."""

    trial: Trial
    seed: int
    source: str
    keeps_run: bool


def run_tests(job: Job, tests: list[Examination]) -> Iterator[Figures]:
    """Each one's metrics.json, on one loaded backbone. The stages are stored, so nothing trains again."""
    worker = Worker(job)
    for trial, seed, source, keeps_run in tests:
        with tempfile.TemporaryDirectory() as scratch:
            run = RunFolder(Path(scratch)) if keeps_run else None
            metrics = train_into(run, worker.data(trial), source, worker.context(trial, seed, nullcontext))
            if keeps_run:
                _upload(Path(scratch), job.folder / "best")
        yield metrics


def _upload(local: Path, target: Folder) -> None:
    target.remove()
    # A folder counts as a run once it has run.json, so that goes last.
    for file in sorted((path for path in local.rglob("*") if path.is_file()), key=lambda path: path.name == "run.json"):
        target.write(file.relative_to(local).as_posix(), file.read_bytes())


def _cause(error: Exception) -> str:
    """A mistake's message, or the traceback of anything else."""
    return str(error) if isinstance(error, UserError) else "".join(traceback.format_exception(error, limit=-4)).strip()


class TrialActor(tune.Trainable):
    """Each step is one session of every seed.

    There are no Tune checkpoints. A restarted trial reports its journalled sessions again without
    running them, and finds its state among the stored stages.
    """

    def setup(self, config: dict[str, Any], job: Job) -> None:
        self.worker = Worker(job)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.number, self.session = new_config["trial"], -1
        self.trial: Trial | None = None
        self.states: dict[int, tuple[int, State]] = {}
        return True

    def step(self) -> dict[str, Any]:
        self.session += 1
        try:
            step = self._step()
        except Exception as error:
            return {"valid_mrr": float("nan"), "session": self.session, "error": _cause(error)}
        mrr = over_seeds(row["mrr"] for row in step["seeds"])
        return {
            "valid_mrr": mrr["mean"],
            "valid_mrr_std": mrr["std"],
            "session": self.session,
            "step": json.dumps(step),
        }

    def _step(self) -> dict[str, Any]:
        job = self.worker.job
        if not job.folder.has("sweep.json"):
            raise not_shared(job.folder, socket.gethostname())
        trial = self.trial = self.trial or journal.read(job.folder, self.number)
        if self.session < len(trial.steps):
            return trial.steps[self.session]
        started, rows = time.time(), {}
        contexts = {seed: self.worker.context(trial, seed, partial(claimed, job.claims)) for seed in job.seeds}
        pending = deque(job.seeds)
        while pending:
            try:
                rows[pending[0]] = self._advance(self.worker.data(trial), contexts[pending[0]])
                pending.popleft()
            except TakenError:  # Work on another seed in the meantime.
                pending.rotate(-1)
                time.sleep(RETRY_SECONDS)
        return {
            "seeds": [rows[seed] for seed in job.seeds],
            "started": started,
            "ended": time.time(),
        } | self.worker.whereabouts()

    def _advance(self, data: Dataset, context: Context) -> dict[str, Any]:
        learned, state = self.states.get(context.seed, (0, State()))
        for count in range(learned + 1, self.session + 2):
            state = learn_session(state, data.first(count), context)
            self.states[context.seed] = (count, state)
        so_far = data.first(self.session + 1)
        figures = assess(state, so_far, context, "valid", all_sessions(so_far, context), current=False)
        phases = {phase: round(seconds, 3) for phase, seconds in context.seconds.items()}
        return {
            "seed": context.seed,
            **figures["published"],
            "seconds": round(sum(phases.values()), 3),
            "phases": phases,
        }
