"""A strategy from outside ckgc. It logs each session that it trains, and can wait or fail when told to."""

import errno
import os
import time
from pathlib import Path

from ckgc.retrieve.strategies.paal import Paal, PaalOptions


class ProbeOptions(PaalOptions):
    folder: str = ""
    fault: str = "none"


class Probe(Paal):
    Options = ProbeOptions

    def begin(self):
        super().begin()
        folder, session = Path(self.options.folder), self.lesson.session
        if (gate := folder / f"gate-{self.options.lambda_h}-{session}").exists():
            (folder / "waiting").write_text(f"{os.getpid()}\n")
            while gate.exists():
                time.sleep(0.02)
        if session == 1 and self.options.fault == "nan":
            self.lesson.weights["entity"][0] = float("nan")
        if session == 1 and self.options.fault == "memory":
            self.lesson.weights["entity"].new_empty(2**50)
        if session == 1 and self.options.fault == "crash":
            os._exit(1)
        if session == 1 and self.options.fault == "disk":
            _fill_the_disk_once()

    def finish(self):
        with open(Path(self.options.folder, "trained"), "a") as log:
            print(self.lesson.session, self.options.lambda_h, self.lesson.generator.initial_seed(), file=log)
        return super().finish()


def _fill_the_disk_once():
    """The next file that this process writes is cut short, as on a full disk."""
    whole = Path.write_bytes

    def half(path, content):
        Path.write_bytes = whole
        whole(path, content[: len(content) // 2])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    Path.write_bytes = half
