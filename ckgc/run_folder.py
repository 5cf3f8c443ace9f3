"""A run on disk.

run.json        the format, settings and seed; written once
metrics.json    the latest results. Its `sessions` names the state in force, so replacing it commits an update
facts/N.safetensors
state/N/        after N sessions: weights, vocabulary and results. The last two are kept
"""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import safetensors.numpy

from ckgc import parts
from ckgc.data.dataset import SPLITS, Dataset, Session, Vocabulary
from ckgc.errors import UserError
from ckgc.folder import Folder, sole_writer
from ckgc.manifest import header, read_manifest
from ckgc.parts import Parts
from ckgc.settings import Settings


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def manifest(self) -> dict[str, Any]:
        return read_manifest(Folder.at(self.path), "run")

    def metrics(self) -> dict[str, Any]:
        return Folder.at(self.path).read_json("metrics.json")

    def state_folder(self, sessions: int) -> Path:
        return self.path / "state" / str(sessions)

    def read_parts(self, sessions: int) -> Parts:
        with self._intact():
            folder = self.state_folder(sessions)
            for name in json.loads((folder / "about.json").read_text("utf-8"))["files"]:
                if not (folder / name).exists():
                    raise FileNotFoundError(f"{folder / name} is missing")
            return parts.read_folder(folder)

    def read_data(self, sessions: int) -> Dataset:
        with self._intact():
            stored = [
                safetensors.numpy.load_file(self.path / "facts" / f"{number}.safetensors") for number in range(sessions)
            ]
            entities, relations = (
                Vocabulary(pq.ParquetFile(self.state_folder(sessions) / f"{kind}.parquet").read())
                for kind in ("entities", "relations")
            )
        facts = ([each[split].astype(np.int64) for split in SPLITS] + each["sizes"].tolist() for each in stored)
        return Dataset(tuple(Session(*fields) for fields in facts), entities, relations)

    @contextmanager
    def _intact(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, safetensors.SafetensorError) as error:
            raise UserError(f"The run {self.path} is damaged: {error}") from None

    def locked(self) -> AbstractContextManager[object]:
        return sole_writer(self.path, UserError(f"Another process is writing to {self.path}."))

    def check_free(self, overwrite: bool) -> None:
        if not self.path.exists() or (self.path.is_dir() and not any(self.path.iterdir())):
            return
        if not (self.path / "run.json").is_file():
            raise UserError(f"{self.path} exists and is not a run. Choose another --out.")
        if not overwrite:
            raise UserError(f"{self.path} holds a run already. Choose another --out, or replace it with --overwrite.")

    @contextmanager
    def creating(self, overwrite: bool) -> Iterator["RunFolder"]:
        """A draft beside the folder, which takes its place once it is complete."""
        self.check_free(overwrite)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{self.path.name}-", dir=self.path.parent) as scratch:
            draft = RunFolder(Path(scratch, "new"))
            yield draft
            self.check_free(overwrite)
            if (self.path / "run.json").exists():
                with self.locked():
                    self.path.rename(Path(scratch, "old"))
            draft.path.rename(self.path)

    def write_manifest(self, settings: Settings, seed: int, source: str, data: Dataset) -> None:
        described = {
            "settings": settings.dotted(),
            "seed": seed,
            "data": source,
            "sessions": len(data.sessions),
            "fingerprint": data.fingerprint,
        }
        Folder.at(self.path).write_json("run.json", header() | described)

    def commit(self, state: Parts, data: Dataset, metrics: dict[str, Any], stored_sessions: int) -> None:
        """Store the sessions from `stored_sessions` on and the new state, and only then switch to it."""
        (self.path / "facts").mkdir(parents=True, exist_ok=True)
        written = []
        for number, session in list(enumerate(data.sessions))[stored_sessions:]:
            arrays = {split: np.ascontiguousarray(session.facts(split), np.int32) for split in SPLITS}
            written.append(self.path / "facts" / f"{number}.safetensors")
            written[-1].write_bytes(
                safetensors.numpy.save(arrays | {"sizes": np.array([session.entities, session.relations])})
            )
        folder = self.state_folder(len(data.sessions))
        shutil.rmtree(folder, ignore_errors=True)  # what a killed update left
        about = header() | {"fingerprint": data.fingerprint, "files": list(state), "metrics": metrics}
        parts.write_folder(state | {"about.json": json.dumps(about)}, folder)
        pq.write_table(data.entities.table, folder / "entities.parquet")
        pq.write_table(data.relations.table, folder / "relations.parquet")
        for file in [*written, *folder.rglob("*.*")]:
            with open(file, "rb") as stream:
                os.fsync(stream.fileno())
        self._switch_to(metrics)

    def roll_back(self, sessions: int) -> None:
        before = self.state_folder(sessions - 1)
        if not (before / "about.json").exists():
            raise UserError(f"{self.path} has no update to roll back: only the last one can be.")
        self._switch_to(Folder.at(before).read_json("about.json")["metrics"])
        (self.path / "facts" / f"{sessions - 1}.safetensors").unlink()

    def _switch_to(self, metrics: dict[str, Any]) -> None:
        Folder.at(self.path).write_json("metrics.json", metrics)
        kept = [self.state_folder(metrics["sessions"] - back) for back in (0, 1)]
        for folder in (self.path / "state").iterdir():
            if folder not in kept and folder.name.isdecimal():
                # This goes first, so that half a state is never taken for a whole one.
                (folder / "about.json").unlink(missing_ok=True)
                shutil.rmtree(folder)
