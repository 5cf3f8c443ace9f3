"""Public benchmarks by name: where they are, whose they are, and a checked copy in the cache."""

import hashlib
import json
import logging
import os
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from ckgc.errors import UserError, did_you_mean
from ckgc.folder import cache_home
from ckgc.terminal import track
from ckgc.yaml_files import read_mapping

log = logging.getLogger(__name__)

HOST = "https://raw.githubusercontent.com"
USUAL_SPLITS = {"train.txt": "train.txt", "valid.txt": "valid.txt", "test.txt": "test.txt"}
RELATION_LABELS = "relation2label.json"


@cache
def benchmarks() -> dict[str, dict[str, Any]]:
    return read_mapping(Path(__file__).with_suffix(".yaml"))["benchmarks"]


def find(name: str) -> str | None:
    return next((known for known in benchmarks() if known.casefold() == name.casefold()), None)


def about(name: str) -> dict[str, Any]:
    known = _known(name)
    entry = benchmarks()[known]
    return {"name": known, "sessions": entry["sessions"], "cached": _home(known).exists(), "credit": entry["credit"]}


def fetch(name: str) -> Path:
    """The benchmark's folder. It appears in the cache only when it is complete and checked."""
    name = _known(name)
    entry, home = benchmarks()[name], _home(name)
    home.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{home}.lock"):
        if home.exists():
            return home
        log.info("Downloading %s. Its source's terms apply. Credit: %s", name, entry["credit"])
        with tempfile.TemporaryDirectory(dir=home.parent) as scratch:
            draft = Path(scratch, name)
            for file, address in track(list(addresses(entry).items()), f"Downloading {name}"):
                _download(f"{os.environ.get('CKGC_MIRROR', HOST).rstrip('/')}/{address}", draft / file)
            if checksum(draft, entry) != entry["sha256"]:
                raise UserError(f"The download of {name} does not match its checksum, and was discarded. Try again.")
            if (draft / RELATION_LABELS).exists():
                _convert_labels(draft)
            draft.rename(home)
    return home


def addresses(entry: dict[str, Any]) -> dict[str, str]:
    """Each file of the benchmark's folder, and its path on the host."""
    folders = [f"{number}/" for number in range(entry["sessions"])] if entry["sessions"] > 1 else [""]
    splits = entry.get("splits", USUAL_SPLITS)
    facts = {
        folder + file: f"{entry['facts']}/{folder}{source}" for folder in folders for file, source in splits.items()
    }
    return facts | entry["names"]


def checksum(folder: Path, entry: dict[str, Any]) -> str:
    """Over each text file's sorted distinct lines: for a few files, only that much is known of the original."""
    sha = hashlib.sha256()
    for file in sorted(addresses(entry).keys() - {RELATION_LABELS}):
        sha.update(b"\n".join([file.encode(), *sorted(set((folder / file).read_bytes().splitlines())), b""]))
    return sha.hexdigest()


def _known(name: str) -> str:
    if known := find(name):
        return known
    raise UserError(f"Unknown benchmark {name}. {did_you_mean(name, benchmarks())}")


def _home(name: str) -> Path:
    return cache_home() / "data" / name


def _download(url: str, target: Path) -> None:
    import pooch

    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        pooch.HTTPDownloader(timeout=60)(url, str(target), None)
    except OSError as error:
        raise UserError(
            f"{url} cannot be downloaded: {error}. Fetch the benchmark elsewhere and give its folder."
        ) from None


def _convert_labels(folder: Path) -> None:
    try:
        labels = json.loads((folder / RELATION_LABELS).read_bytes())
    except ValueError:
        raise UserError(f"The download of {RELATION_LABELS} is broken, and was discarded. Try again.") from None
    (folder / "relation2text.txt").write_text("".join(f"{key}\t{label}\n" for key, label in labels.items()), "utf-8")
