"""Everything about a sweep that is settled before Ray starts: its data, its folder, and whether it may resume."""

import os
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ckgc.data.dataset import Dataset
from ckgc.data.load import describe, load
from ckgc.data.settings import DataSettings
from ckgc.errors import UserError
from ckgc.folder import LOCK, Folder
from ckgc.manifest import header, read_manifest
from ckgc.settings import flatten
from ckgc.sweep.space import Space

RAY_COPIES = "runtime_resources"
"""Part of the path of the temporary copy that `ray job submit --working-dir` runs in."""


def load_data(space: Space, settings: DataSettings) -> dict[str, Dataset]:
    datasets = {}
    for name, source in space.sources.items():
        data = load(source, settings)
        data = data.first(min(space.sessions or len(data.sessions), len(data.sessions)))
        if not len(data.held_out("valid", 0)):
            raise UserError(f"{source} has no validation facts in session 0, and a sweep chooses by them.")
        datasets[name] = data
    return datasets


def choose_folder(out: str | Path | None, name: str) -> Folder:
    if out is None:
        in_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
        parent = Path.home() / "ckgc-results" if in_job else Path("results")
        return Folder.at(parent / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}")
    folder = Folder.at(out)
    if RAY_COPIES in Path(folder.path).parts:
        raise UserError(
            f"--out {out} lies in the job's temporary copy, which Ray deletes. Give an absolute path or a URI."
        )
    return folder


def remove_if_unused(folder: Folder) -> None:
    if not folder.has("sweep.json"):
        folder.remove()


def refuse_foreign_folder(folder: Folder) -> None:
    if not folder.has("sweep.json") and set(folder.names()) - {LOCK}:
        raise UserError(f"{folder.shown} is not empty, and is not a sweep. Choose another --out.")


def manifest_for(
    folder: Folder, space: Space, datasets: Mapping[str, Dataset], resume: bool, max_hours: float | None
) -> dict[str, Any]:
    """A new sweep's manifest, or the stored one.

    Resuming needs the same data and space, but may have other resources.
    """
    manifest = _described(space, datasets)
    if folder.has("sweep.json"):
        if not resume:
            raise UserError(f"{folder.shown} holds a sweep already. Go on with --resume, or choose another --out.")
        now, manifest = _comparable(manifest), read_manifest(folder, "sweep")
        then = _comparable(manifest)
        if changed := [key for key in sorted(then | now) if then.get(key) != now.get(key)]:
            lines = (f"\n  {key}: {then.get(key, 'unset')} then, {now.get(key, 'unset')} now" for key in changed)
            raise UserError(
                f"{folder.shown} cannot be resumed, because the data or the space has changed:{''.join(lines)}"
            )
    if max_hours and max_hours != manifest.get("max_hours"):
        manifest |= {"max_hours": max_hours, "clock_start": time.time()}
    return manifest


def _described(space: Space, datasets: Mapping[str, Dataset]) -> dict[str, Any]:
    described = {
        name: {
            "source": describe(source),
            "fingerprint": data.fingerprint,
            "sessions": len(data.sessions),
            "facts": [len(each.train) for each in data.sessions],
        }
        for source, (name, data) in zip(space.data, datasets.items(), strict=True)
    }
    return header() | {
        "space": space.model_dump(mode="json", exclude_none=True) | {"fixed": space.fixed},
        "data": described,
    }


def _comparable(manifest: Mapping[str, Any]) -> dict[str, str]:
    space = {key: value for key, value in manifest["space"].items() if key not in ("data", "resources", "note")}
    return {key: str(value) for key, value in flatten(space, ": ").items()} | {
        f"the data {name}": f"{data['facts']} training facts, fingerprint {data['fingerprint'][:8]}"
        for name, data in manifest["data"].items()
    }
