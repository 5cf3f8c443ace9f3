"""Computing each stage's result once. A result's key holds everything that can affect it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from ckgc import parts
from ckgc.folder import Folder
from ckgc.hashing import digest
from ckgc.parts import Parts
from ckgc.settings import NOT_IN_FIRST_SESSION, NOT_IN_TRAINING, Settings, relevant

Compute = Callable[[], Parts]


def retriever_family(settings: Settings, session: int) -> str:
    """One name for all settings that give the same retriever after this session."""
    strategy = relevant(settings.strategy, *([] if session else [NOT_IN_FIRST_SESSION]))
    others = settings.model_dump(exclude={"strategy", "backbone", "reranker", "evaluation"})
    return digest(strategy, others, settings.backbone.model_dump() if settings.guidance.name != "none" else None)


def adapter_family(settings: Settings) -> str:
    """The same for the adapters. τ_sch acts only through ranks, which the key holds in its place."""
    reranker = relevant(settings.reranker, NOT_IN_TRAINING) | {"tau_sch": None}
    return digest(retriever_family(settings, 1), reranker, settings.backbone.model_dump())


def families(settings: Settings) -> set[str]:
    """Every family that a trial with these settings reads."""
    return {retriever_family(settings, 0), retriever_family(settings, 1), adapter_family(settings)}


class Store:
    """Keeps nothing."""

    def fetch(self, family: str, key: tuple[object, ...], compute: Compute) -> Parts:
        return compute()


@dataclass
class FolderStore(Store):
    """Keeps results in a folder. `claim` lets one of several concurrent callers compute a result."""

    folder: Folder
    claim: Callable[[str], AbstractContextManager[object]]
    scope: object = None
    """What all keys have in common, such as the data's fingerprint."""

    @classmethod
    def on_disk(cls, path: Path) -> "FolderStore":
        return cls(Folder.at(path), lambda name: FileLock(path / f"{name}.lock"))

    def fetch(self, family: str, key: tuple[object, ...], compute: Compute) -> Parts:
        name = f"{family}-{digest(self.scope, *key)}{parts.TENSORS}"
        if not self.folder.has(name):
            with self.claim(name):
                if not self.folder.has(name):
                    result = compute()
                    self.folder.write(name, parts.to_bytes(result))
                    return result
        return parts.from_bytes(self.folder.read(name))
