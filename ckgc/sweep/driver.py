"""A sweep from start to end."""

import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import ray

from ckgc.course import check_before_training
from ckgc.data.dataset import Dataset
from ckgc.errors import UserError
from ckgc.folder import Folder
from ckgc.hardware import default_device
from ckgc.manifest import read_manifest
from ckgc.presets import from_dotted
from ckgc.sweep import cluster, setup, summary
from ckgc.sweep.claims import running_claims
from ckgc.sweep.connection import connected
from ckgc.sweep.estimate import estimate
from ckgc.sweep.lock import locked
from ckgc.sweep.referee import Referee
from ckgc.sweep.sampling import Sampler
from ckgc.sweep.space import Space, load_space
from ckgc.sweep.tuning import run_trials
from ckgc.sweep.winners import evaluate_winners
from ckgc.sweep.worker import Job

log = logging.getLogger(__name__)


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
    if max_hours is not None and not 0 < max_hours < math.inf:
        raise UserError(f"--max-hours is {max_hours}, and must be a number above 0.")
    folder = setup.choose_folder(out, Path(space or "demo").stem if not isinstance(space, Mapping) else "sweep")
    if space is None and resume and folder.has("sweep.json"):
        stored = read_manifest(folder, "sweep")
        space = stored["space"] | {"data": [each["source"] for each in stored["data"].values()]}
    overrides = {"data": data and str(data), "trials": trials, "seeds": seeds}
    parsed = load_space("demo" if space is None else space, overrides, settings or {})
    device_type = default_device().type if parsed.resources.gpu == "auto" else _device_type(parsed.resources.gpu)
    planned = Sampler(parsed, device_type).plan()
    datasets = setup.load_data(parsed, from_dotted(planned[0].settings).data)
    if dry_run:
        return estimate(parsed, planned, datasets, device_type)

    setup.refuse_foreign_folder(folder)
    with ExitStack() as stack:
        if out is None:
            stack.callback(setup.remove_if_unused, folder)
        stack.enter_context(locked(folder))
        manifest = setup.manifest_for(folder, parsed, datasets, resume, max_hours)
        with connected(), running_claims() as claims:
            share = cluster.share_of(parsed.resources)
            referee = _checked_referee(folder, parsed, datasets, manifest, share)
            references = {name: ray.put(dataset) for name, dataset in datasets.items()}
            job = Job(folder, references, parsed.seeds, share, parsed.share, claims)
            if not referee.is_done or not folder.has("summary.json"):
                folder.delete("summary.json")
                run_trials(job, referee, manifest, callbacks)
            evaluate_winners(job, referee, {name: each["source"] for name, each in manifest["data"].items()})
        if referee.is_done:
            (folder / "stages").remove()
        return summary.write(folder)


def _device_type(gpus: float) -> str:
    return "cuda" if gpus else "cpu"


def _checked_referee(
    folder: Folder, space: Space, datasets: dict[str, Dataset], manifest: dict[str, Any], share: cluster.Share
) -> Referee:
    """Make the last checks, which need the cluster, and write the manifest."""
    # The device decides the default backbone, which must not change when a sweep resumes elsewhere.
    sampler = Sampler(space, manifest.setdefault("device", _device_type(share.gpu)))
    planned = sampler.plan()
    resolved = ((trial.data, from_dotted(trial.settings)) for trial in planned)
    for name, settings in {(name, each.backbone, each.guidance): (name, each) for name, each in resolved}.values():
        # A head that runs no trials has no use for the weights.
        check_before_training(datasets[name], settings, download=share.fits_here())
    cluster.check_storage(folder)
    manifest["trials"] = len(planned)
    folder.write_json("sweep.json", manifest)

    log.info("Results go to %s", folder.shown)
    log.info("%d trials × %d seeds, %d at a time, each with %s.", len(planned), len(space.seeds), share.slots(), share)
    for note in (note for data in datasets.values() for note in data.notes):
        log.info(note)
    return Referee(folder, sampler, planned, {name: len(data.sessions) for name, data in datasets.items()})
