"""One sweep per folder."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from ckgc.errors import UserError
from ckgc.folder import Folder

LOCK = ".lock"
BEAT_SECONDS = 2.0


@contextmanager
def locked(folder: Folder) -> Iterator[None]:
    refusal = UserError(f"Another sweep is running in {folder.shown}.")
    if not folder.is_local:
        with _leased(folder, refusal):
            yield
        return
    try:
        lock = FileLock(f"{folder.path}/{LOCK}").acquire(timeout=0)
    except Timeout:
        raise refusal from None
    with lock:
        yield


@contextmanager
def _leased(folder: Folder, refusal: UserError) -> Iterator[None]:
    """An object store has no locks. The holder keeps rewriting a file, and one that stands still is a dead holder's."""
    if folder.has(LOCK):
        seen = folder.read(LOCK)
        time.sleep(3 * BEAT_SECONDS)
        if folder.has(LOCK) and folder.read(LOCK) != seen:
            raise refusal
    done = threading.Event()

    def beat() -> None:
        while not done.wait(BEAT_SECONDS):
            with suppress(OSError):
                folder.write(LOCK, uuid.uuid4().bytes)

    # Of two that start at once, the later write stands.
    folder.write(LOCK, mine := uuid.uuid4().bytes)
    time.sleep(BEAT_SECONDS / 2)
    if folder.read(LOCK) != mine:
        raise refusal
    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        done.set()
        heart.join()
        folder.delete(LOCK)
