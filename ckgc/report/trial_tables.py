"""The tables about a sweep's trials."""

from ckgc import journal
from ckgc.journal import Trial
from ckgc.report.cells import Cell, Table, difference_cell, mean_cell, value_cell
from ckgc.report.results import Results, Sweep
from ckgc.report.statistics import paired

LEADERS = 30


def _by_seed(trial: Trial) -> dict[int, float]:
    return {row["seed"]: row["mrr"] for row in trial.steps[-1]["seeds"]} if trial.steps else {}


def leaderboard(sweep: Sweep, title: str, trials: list[Trial]) -> Table:
    finished = journal.ranked(trials)
    others = journal.standings([trial for trial in trials if trial.status != "finished"])
    against = {trial.number: paired(_by_seed(trial), _by_seed(finished[0])) for trial in finished[1:]}
    rows = []
    for trial in (finished + others)[:LEADERS]:
        done = trial.status == "finished"
        status = trial.status if done or not trial.steps else f"{trial.status} after session {len(trial.steps) - 1}"
        mrr = mean_cell(_by_seed(trial) if done else {}, bold=done and trial is finished[0])
        gap = difference_cell(against.get(trial.number))
        rows.append([value_cell(trial.number), mrr, Cell(status), gap, *map(value_cell, trial.values.values())])

    notes = [f"{journal.tally(trials)}; {len(sweep.manifest['space']['seeds'])} seeds each."]
    if len(trials) > LEADERS:
        notes.append(f"The first {LEADERS} are shown; trials.csv has all.")
    if close := [number for number, each in against.items() if each and not each.is_clear]:
        notes.append(
            f"The winner is within noise of {len(close)} other finished trial{'s' * (len(close) > 1)} (≈), "
            "by a paired 95% interval over seeds."
        )
    elif against:
        notes.append(
            "The winner is ahead of every other finished trial by a paired 95% interval over seeds, "
            "not corrected for the number of trials."
        )
    header = ["Trial", "Validation MRR", "Status", "Against the best", *sweep.searched]
    return Table(f"Leaderboard: {title}", header, rows, " ".join([*notes, sweep.manifest["space"]["note"]]).strip())


def failures(results: Results) -> Table:
    rows = [
        [Cell(sweep.name), value_cell(trial.number), Cell(trial.error.splitlines()[-1])]
        for sweep in results.sweeps
        for trial in sweep.trials
        if trial.error
    ]
    return Table("Failed trials", ["Sweep", "Trial", "Cause"], rows)
