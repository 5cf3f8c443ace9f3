"""One sweep per folder."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from ckgc.errors import UserError
from ckgc.folder import LOCK, Folder, sole_writer

BEAT_SECONDS = 2.0


def locked(folder: Folder) -> AbstractContextManager[object]:
    refusal = UserError(f"Another sweep is running in {folder.shown}.")
    return sole_writer(folder.path, refusal) if folder.is_local else _leased(folder, refusal)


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
