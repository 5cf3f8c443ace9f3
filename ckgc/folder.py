"""A folder on a disk or in an object store, whose files appear whole or not at all."""

import contextlib
import json
import os
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock, Timeout
from pyarrow import fs

from ckgc.errors import UserError

UNFINISHED = ".unfinished"
LOCK = ".lock"


def cache_home() -> Path:
    """Where downloads and elicited knowledge are kept."""
    return Path(os.environ.get("CKGC_CACHE") or platformdirs.user_cache_dir("ckgc"))


def sole_writer(folder: str | Path, refusal: UserError) -> contextlib.AbstractContextManager[object]:
    """Lock a folder on a disk, or refuse at once. The system drops the lock when its holder dies."""
    try:
        return FileLock(Path(folder, LOCK)).acquire(timeout=0)
    except Timeout:
        raise refusal from None


@dataclass(frozen=True)
class Folder:
    system: fs.FileSystem
    path: str
    shown: str
    """As the user would write it."""

    @classmethod
    def at(cls, location: str | Path) -> "Folder":
        if "://" not in str(location):
            path = str(Path(location).expanduser().resolve())
            return cls(fs.LocalFileSystem(), path, path)
        try:
            system, path = fs.FileSystem.from_uri(str(location))
        except (OSError, ValueError) as error:
            raise UserError(f"{location} cannot be opened: {error}") from None
        return cls(system, path.rstrip("/"), str(location).partition("?")[0].rstrip("/"))

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.system, f"{self.path}/{name}", f"{self.shown}/{name}")

    @property
    def is_local(self) -> bool:
        return isinstance(self.system, fs.LocalFileSystem)

    def has(self, name: str) -> bool:
        return self.system.get_file_info(f"{self.path}/{name}").type != fs.FileType.NotFound

    def names(self, unfinished: bool = False) -> list[str]:
        found = self.system.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
        return sorted(info.base_name for info in found if info.base_name.endswith(UNFINISHED) == unfinished)

    def read(self, name: str) -> bytes:
        with self.system.open_input_file(f"{self.path}/{name}") as file:
            return file.read()

    def write(self, name: str, content: bytes) -> None:
        target = f"{self.path}/{name}"
        if not self.is_local:  # An object appears only when its upload is complete.
            with self.system.open_output_stream(target, compression=None) as file:
                file.write(content)
            return
        draft = Path(f"{target}.{uuid.uuid4().hex[:8]}{UNFINISHED}")
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(content)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)

    def read_json(self, name: str) -> Any:
        try:
            return json.loads(self.read(name))
        except (OSError, ValueError) as error:
            raise UserError(f"{self.shown}/{name} cannot be read: {error}") from None

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, (json.dumps(value, indent=2, allow_nan=False) + "\n").encode())

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.system.delete_file(f"{self.path}/{name}")

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.system.delete_dir(self.path)
