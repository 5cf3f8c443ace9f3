"""Everything about a sweep that is settled before Ray starts: its data, its folder, and whether it may resume."""

import os
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ckgc.data.dataset import Dataset
from ckgc.data.load import load
from ckgc.errors import UserError
from ckgc.folder import Folder
from ckgc.manifest import header, read_manifest
from ckgc.run import describe
from ckgc.settings import DataSettings
from ckgc.sweep.lock import LOCK
from ckgc.sweep.space import Space

RAY_COPIES = "runtime_resources"
"""Part of the path of the temporary copy that `ray job submit --working-dir` runs in."""


def label(data: str, all_data: list[str]) -> str:
    """A data set's name in results: its last part, unless another one shares that."""

    def last(path: str) -> str:
        return Path(describe(path)).name

    return last(data) if [last(each) for each in all_data].count(last(data)) == 1 else data


def load_data(space: Space, settings: DataSettings) -> dict[str, Dataset]:
    datasets = {}
    for source in space.data:
        data = load(source, settings)
        data = data.first(min(space.sessions or len(data.sessions), len(data.sessions)))
        if not len(data.held_out("valid", 0)):
            raise UserError(f"{source} has no validation facts in session 0, and a sweep chooses by them.")
        datasets[label(source, space.data)] = data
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


def manifest_of(space: Space, datasets: Mapping[str, Dataset]) -> dict[str, Any]:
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


def check_folder(folder: Folder, manifest: dict[str, Any], resume: bool) -> None:
    """A new sweep needs an empty folder. A resumed one needs the same data and space, but may have other resources."""
    if not folder.has("sweep.json"):
        if set(folder.names()) - {LOCK}:
            raise UserError(f"{folder.shown} is not empty, and is not a sweep. Choose another --out.")
        return
    if not resume:
        raise UserError(f"{folder.shown} holds a sweep already. Go on with --resume, or choose another --out.")
    before, now = (_comparable(each) for each in (read_manifest(folder, "sweep"), manifest))
    changed = [
        f"{key}: {before.get(key, 'unset')} then, {now.get(key, 'unset')} now"
        for key in sorted(before.keys() | now.keys())
        if before.get(key) != now.get(key)
    ]
    if changed:
        raise UserError(
            f"{folder.shown} cannot be resumed, because the data or the space has changed:\n  " + "\n  ".join(changed)
        )


def _comparable(manifest: Mapping[str, Any]) -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in manifest["space"].items():
        if key not in ("data", "resources", "note"):
            inner = (
                {f"{key}: {name}": each for name, each in value.items()} if isinstance(value, dict) else {key: value}
            )
            flat |= {name: str(each) for name, each in inner.items()}
    return flat | {
        f"the data {name}": f"{data['facts']} training facts, fingerprint {data['fingerprint'][:8]}"
        for name, data in manifest["data"].items()
    }
