"""What opens every run.json and sweep.json: the stored format and the library versions."""

from functools import cache
from importlib import metadata
from typing import Any, Literal

from ckgc.errors import UserError
from ckgc.folder import Folder

FORMAT = 1
LIBRARIES = ("ckgc", "torch", "numpy", "numba", "transformers", "peft", "ray")


@cache
def header() -> dict[str, Any]:
    installed = {name: found.version for name in LIBRARIES for found in metadata.distributions(name=name)}
    return {"format": FORMAT, "versions": installed}


def read_manifest(folder: Folder, kind: Literal["run", "sweep"]) -> dict[str, Any]:
    if not folder.has(f"{kind}.json"):
        hint = f" It is a sweep; its best run is {folder.shown}/best." if folder.has("sweep.json") else ""
        raise UserError(f"{folder.shown} is not a {kind}: it has no {kind}.json.{hint}")
    manifest = folder.read_json(f"{kind}.json")
    if manifest["format"] > FORMAT:
        raise UserError(
            f"{folder.shown} has format {manifest['format']}, and this ckgc reads up to {FORMAT}. Upgrade ckgc."
        )
    return manifest
