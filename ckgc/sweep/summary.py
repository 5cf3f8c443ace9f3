"""What a sweep leaves at its end: summary.json, trials.csv and report.html."""

from collections import Counter
from typing import Any

import pandas as pd

from ckgc import journal
from ckgc.errors import UserError
from ckgc.folder import Folder
from ckgc.journal import Trial
from ckgc.manifest import read_manifest
from ckgc.spreadsheet import inert


def best_trial(trials: list[Trial]) -> Trial | None:
    """Figures on different data do not compare, so this is the best on the first data set."""
    return next((trial for trial in journal.ranked(trials) if trial.data == trials[0].data), None)


def holds_run_of(folder: Folder, trial: Trial) -> bool:
    """Whether `best/` is this trial's. Another trial's may be replaced, unless a user has updated it."""
    if not folder.has("best/run.json"):
        return False
    manifest = read_manifest(folder / "best", "run")
    is_updated = folder.read_json("best/metrics.json")["sessions"] != manifest["sessions"]
    if is_updated and manifest["settings"] != trial.settings:
        raise UserError(
            f"Trial {trial.number} is now the best, but {folder.shown}/best has been updated. Move it, and --resume."
        )
    return manifest["settings"] == trial.settings


def write(folder: Folder) -> dict[str, Any]:
    from ckgc.report.html import render_html
    from ckgc.report.results import load_folders

    manifest, trials = read_manifest(folder, "sweep"), journal.read_all(folder)
    statuses, best = Counter(trial.status for trial in trials), best_trial(trials)
    counts = {status: statuses[status] for status in ("finished", "pruned", "failed")}
    summary = {
        "best": best and {"settings": best.settings, "run": (folder / "best").shown} | _figures(best),
        "trials": counts,
        "unfinished": manifest["trials"] - sum(counts.values()),
        "winners": [
            {"data": trial.data, "variant": trial.variant} | _figures(trial) for trial in journal.winners(trials)
        ],
        "failures": [{"trial": trial.number, "error": trial.error} for trial in trials if trial.error],
        "folder": folder.shown,
        "note": manifest["space"]["note"],
    }
    table = pd.DataFrame(journal.rows(trials), dtype=object).map(inert)
    folder.write("trials.csv", table.to_csv(index=False).encode())
    folder.write("report.html", render_html(load_folders([folder])).encode())
    folder.write_json("summary.json", summary)
    return summary


def _figures(trial: Trial) -> dict[str, Any]:
    return {"trial": trial.number, "searched": trial.values} | {
        split: trial.over_seeds(split) for split in ("valid", "test", "test_current")
    }
