"""Sweeps as real processes, on real Ray."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from ckgc import journal
from ckgc.folder import Folder
from tests.support import DEMO, QUICK

BIN = Path(sys.executable).parent
SPACE = {
    "data": DEMO,
    "seeds": [0, 1],
    "fixed": QUICK,
    "search": {"strategy.lambda_h": {"grid": [0.1, 1000, 0.3, 0.03]}},
    "resources": {"gpu": 0},
}


def space_file(folder, **changes):
    (folder / "space.json").write_text(json.dumps(SPACE | changes))
    return folder / "space.json"


def trials_of(out):
    return journal.read_all(Folder.at(out))


def figures(trial):
    return [[row["mrr"] for row in step["seeds"]] for step in trial.steps]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def process(*command, **options):
    """A process that ends with the block, together with all that it started."""
    started = subprocess.Popen([str(word) for word in command], text=True, start_new_session=True, **options)
    try:
        yield started
    finally:
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(started.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        with suppress(ProcessLookupError):
            os.killpg(started.pid, signal.SIGKILL)
        started.wait()


def sweep_process(*arguments, **options):
    return process(
        sys.executable,
        "-m",
        "ckgc.sweep",
        *arguments,
        "--json",
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        **options,
    )


def install_strategies(folder):
    """A user's own package, as pip would leave it. Returns the folder to put on the path."""
    (folder / "mine-1.0.dist-info").mkdir(parents=True)
    (folder / "mine-1.0.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1.0\n")
    (folder / "mine-1.0.dist-info/entry_points.txt").write_text("[ckgc.strategies]\nprobe = probe_strategy:Probe\n")
    (folder / "probe_strategy.py").write_text((Path(__file__).parent / "probe_strategy.py").read_text())
    return folder
