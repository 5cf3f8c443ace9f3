"""Sweeps and runs, read into one set of results."""

import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any

import pandas as pd

from ckgc import journal
from ckgc.errors import UserError
from ckgc.folder import Folder
from ckgc.hashing import digest
from ckgc.journal import Trial
from ckgc.manifest import read_manifest

MOST_KEYS_IN_NAME = 3
NAMING_KEYS = ("strategy.name", "retriever.scorer", "guidance.name", "reranker.name")


@dataclass(frozen=True)
class Sweep:
    name: str
    manifest: dict[str, Any]
    trials: list[Trial]

    @property
    def searched(self) -> list[str]:
        return list(self.manifest["space"]["search"])

    def groups(self) -> dict[tuple[str, str], list[Trial]]:
        groups: dict[tuple[str, str], list[Trial]] = {}
        for trial in self.trials:
            groups.setdefault((trial.data, trial.variant), []).append(trial)
        return groups

    def titled_groups(self) -> dict[str, list[Trial]]:
        return {
            f"{self.name}{', ' * bool(variant)}{variant} on {data}": trials
            for (data, variant), trials in self.groups().items()
        }


@dataclass(frozen=True)
class Entry:
    """One method on one data set under one protocol, with each seed's metrics.json."""

    method: str
    data: str
    fingerprint: str
    settings: dict[str, Any]
    seeds: dict[int, dict[str, Any]]
    planned_seeds: int
    source: str
    command: str
    status: str = "finished"
    """Why there are no figures, where there are none."""

    @property
    def protocol(self) -> dict[str, Any]:
        return next(iter(self.seeds.values()))["protocol"] if self.seeds else {}

    @property
    def marks(self) -> list[str]:
        """How its protocol departs from ranking every query."""
        sample, old_sample = self.settings["evaluation.max_queries"], self.protocol.get("max_queries_per_old_session")
        marks = {
            f"{sample} queries per session": sample,
            f"{old_sample} queries per old session": old_sample,
            "a miss behind k_ret": self.settings["reranker.name"] != "none"
            and self.settings["reranker.miss_behind_k_ret"],
        }
        return [text for text, applies in marks.items() if applies]

    def values(self, path: str) -> dict[int, float]:
        """Each seed's figure at a path such as `test/mrr`, where it has one."""
        figures: dict[int, Any] = dict(self.seeds)
        for key in path.split("/"):
            figures = {seed: (value or {}).get(key) for seed, value in figures.items()}
        return {seed: value for seed, value in figures.items() if value is not None}


@dataclass(frozen=True)
class Results:
    sweeps: list[Sweep]
    entries: list[Entry]

    @cached_property
    def conditions(self) -> list[str]:
        """For each entry, its data set's name with all that keeps its figures from being compared with others'."""
        versions: dict[str, dict[str, None]] = {}
        for entry in self.entries:
            versions.setdefault(entry.data, {})[entry.fingerprint] = None
        marks = (
            [f"data {entry.fingerprint[:6]}"] * (len(versions[entry.data]) > 1) + entry.marks for entry in self.entries
        )
        return [
            entry.data + (f" ({', '.join(mine)})" if mine else "")
            for entry, mine in zip(self.entries, marks, strict=True)
        ]

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row per sweep, trial, seed and session, with its validation figures."""
        return pd.DataFrame(
            [{"sweep": sweep.name} | row for sweep in self.sweeps for row in journal.rows(sweep.trials)]
        )

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """A row per method, data set, seed and figure of the tested runs."""
        rows = [
            (entry.method, condition, seed, entry.protocol["uses_old_facts"], name, value)
            for entry, condition in zip(self.entries, self.conditions, strict=True)
            for seed, metrics in entry.seeds.items()
            for name, value in _figures({key: value for key, value in metrics.items() if key != "protocol"})
        ]
        return pd.DataFrame(rows, columns=["method", "data", "seed", "uses_old_facts", "metric", "value"])

    @cached_property
    def matrices(self) -> pd.DataFrame:
        """A row per method, data set, seed and cell of the session-by-session matrix."""
        rows = [
            (entry.method, condition, seed, trained, tested, mrr)
            for entry, condition in zip(self.entries, self.conditions, strict=True)
            for seed, metrics in entry.seeds.items()
            for trained, row in enumerate(metrics["matrix"])
            for tested, mrr in enumerate(row)
            if mrr is not None
        ]
        return pd.DataFrame(rows, columns=["method", "data", "seed", "trained", "tested", "mrr"])


def _figures(nested: dict[str, Any], prefix: str = "") -> Iterable[tuple[str, float]]:
    for key, value in nested.items():
        if isinstance(value, dict):
            yield from _figures(value, f"{prefix}{key}.")
        elif isinstance(value, int | float):
            yield prefix + key, float(value)


def load_results(*folders: str | Path) -> Results:
    """Read sweeps and runs, finished or not."""
    return load_folders([Folder.at(folder) for folder in folders])


def load_folders(folders: Sequence[Folder]) -> Results:
    folders = list({folder.shown: folder for folder in folders}.values())
    names = [PurePath(folder.shown).name for folder in folders]
    sweeps, entries, runs = list[Sweep](), list[Entry](), list[Entry]()
    for folder, name in zip(folders, names, strict=True):
        name = folder.shown if names.count(name) > 1 else name
        if folder.has("sweep.json"):
            sweeps.append(Sweep(name, read_manifest(folder, "sweep"), journal.read_all(folder)))
            entries += _sweep_entries(sweeps[-1], folder)
        elif folder.has("run.json"):
            runs.append(_run_entry(name, folder))
        else:
            raise UserError(f"{folder.shown} is neither a sweep nor a run: it has no sweep.json and no run.json.")
    return Results(sweeps, _named_apart(entries + _merged_by_seed(runs)))


def _command(source: str, config: str, seed: int, sessions: int) -> str:
    return shlex.join(
        ["ckgc", "train", source, "--config", config, "--seed", str(seed), "--sessions", str(sessions), "--out", "RUN"]
    )


def _sweep_entries(sweep: Sweep, folder: Folder) -> Iterable[Entry]:
    seeds = sweep.manifest["space"]["seeds"]
    for (data, variant), trials in sweep.groups().items():
        trial, about = (journal.ranked(trials) or trials)[0], sweep.manifest["data"][data]
        yield Entry(
            variant or sweep.name,
            data,
            about["fingerprint"],
            trial.settings,
            {int(seed): metrics for seed, metrics in trial.tests.items()},
            len(seeds),
            sweep.name,
            _command(about["source"], f"{folder.shown}/{journal.file_name(trial.number)}", seeds[0], about["sessions"]),
            "not tested yet" if trial.status == "finished" else trial.status,
        )


def _run_entry(name: str, folder: Folder) -> Entry:
    manifest, metrics = read_manifest(folder, "run"), folder.read_json("metrics.json")
    fingerprint = folder.read_json(f"state/{metrics['sessions']}/about.json")["fingerprint"]
    command = _command(manifest["data"], f"{folder.shown}/run.json", manifest["seed"], manifest["sessions"])
    if updates := metrics["sessions"] - manifest["sessions"]:
        command += f"  # then its {updates} updates"
    return Entry(
        name,
        PurePath(manifest["data"]).name,
        fingerprint,
        manifest["settings"],
        {manifest["seed"]: metrics},
        1,
        name,
        command,
    )


def _merged_by_seed(runs: list[Entry]) -> list[Entry]:
    """Runs that differ only in their seed are one entry, named by what sets its settings apart."""
    merged: dict[str, Entry] = {}
    for run in runs:
        key = digest(run.fingerprint, run.settings, run.protocol)
        merged[key] = replace(merged[key], seeds=merged[key].seeds | run.seeds) if key in merged else run
    if not merged:
        return []
    shared = [
        key
        for key in runs[0].settings
        if all(key in run.settings for run in runs) and not key.startswith(("evaluation.", "data."))
    ]
    varied = [key for key in shared if len({digest(run.settings[key]) for run in runs}) > 1]
    extra = [key for key in varied if key not in NAMING_KEYS]

    def name(entry: Entry) -> str:
        parts = [entry.settings[key] for key in NAMING_KEYS if entry.settings[key] != "none"]
        return ", ".join(parts + [f"{key}={entry.settings[key]}" for key in extra[:MOST_KEYS_IN_NAME]])

    return [replace(entry, method=name(entry), planned_seeds=len(entry.seeds)) for entry in merged.values()]


def _named_apart(entries: list[Entry]) -> list[Entry]:
    """Two entries never share a cell of a table."""
    cells = [(entry.method, entry.data, entry.fingerprint, *entry.marks) for entry in entries]
    clashing = {cell[0] for cell, count in Counter(cells).items() if count > 1}
    return [
        replace(entry, method=f"{entry.method} ({entry.source})") if entry.method in clashing else entry
        for entry in entries
    ]
