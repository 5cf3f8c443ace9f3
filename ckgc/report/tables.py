"""The report's tables, in a form that every format can write."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from ckgc import journal
from ckgc.evaluate.metrics import over_seeds
from ckgc.journal import Trial
from ckgc.report.results import Entry, Results, Sweep
from ckgc.report.statistics import Difference, paired

LEADERS = 30
OLD_FACTS = " †"
OLD_FACTS_NOTE = "† uses old facts."


@dataclass(frozen=True)
class Cell:
    text: str
    bold: bool = False
    is_figure: bool = False
    is_command: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[Cell]]
    note: str = ""


def mean_cell(values: Mapping[int, float], bold: bool = False, digits: int = 4, suffix: str = "") -> Cell:
    summary = over_seeds(values.values())
    if not values:
        return Cell("–", is_figure=True)
    spread = f" ± {summary['std']:.{digits}f}" if len(values) > 1 else ""
    return Cell(f"{summary['mean']:.{digits}f}{spread}{suffix}", bold, is_figure=True)


def _difference(difference: Difference | None) -> Cell:
    if difference is None:
        return Cell("–", is_figure=True)
    if difference.margin is None:
        return Cell(f"{difference.mean:+.4f} (one seed)", is_figure=True)
    low, high = difference.mean - difference.margin, difference.mean + difference.margin
    return Cell(
        f"{difference.mean:+.4f} [{low:+.4f}, {high:+.4f}]{'' if difference.is_clear else ' ≈'}", is_figure=True
    )


def _value(value: object) -> Cell:
    return Cell(f"{value:.4g}" if isinstance(value, float) else str(value), is_figure=isinstance(value, int | float))


def _by_seed(trial: Trial) -> dict[int, float]:
    return {row["seed"]: row["mrr"] for row in trial.steps[-1]["seeds"]} if trial.steps else {}


def _method(entry: Entry) -> Cell:
    return Cell(entry.method + (OLD_FACTS if entry.protocol.get("uses_old_facts") else ""))


def leaderboard(sweep: Sweep, title: str, trials: list[Trial]) -> Table:
    finished = journal.ranked(trials)
    others = sorted(
        (trial for trial in trials if trial.status != "finished"),
        key=lambda trial: (-len(trial.steps), -(trial.valid()["mean"] or 0)),
    )
    against = {trial.number: paired(_by_seed(trial), _by_seed(finished[0])) for trial in finished[1:]}
    rows = []
    for trial in (finished + others)[:LEADERS]:
        done = trial.status == "finished"
        status = trial.status if done or not trial.steps else f"{trial.status} after session {len(trial.steps) - 1}"
        figures = [
            mean_cell(_by_seed(trial) if done else {}, bold=done and trial is finished[0]),
            _difference(against.get(trial.number)),
        ]
        rows.append([_value(trial.number), figures[0], Cell(status), figures[1], *map(_value, trial.values.values())])

    counts = ", ".join(f"{count} {status}" for status, count in Counter(trial.status for trial in trials).items())
    notes = [f"{counts}; {len(sweep.manifest['space']['seeds'])} seeds each."]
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
        [Cell(sweep.name), _value(trial.number), Cell(trial.error.splitlines()[-1])]
        for sweep in results.sweeps
        for trial in sweep.trials
        if trial.error
    ]
    return Table("Failed trials", ["Sweep", "Trial", "Cause"], rows)


def _grid(results: Results, cell: Callable[[Entry, list[Entry]], Cell]) -> tuple[list[str], list[list[Cell]]]:
    """Methods down and data sets across. `cell` gets an entry and its column."""
    columns: dict[str, list[Entry]] = {}
    for entry, condition in zip(results.entries, results.conditions, strict=True):
        columns.setdefault(condition, []).append(entry)
    methods = {entry.method: _method(entry) for entry in results.entries}
    methods |= {entry.method: _method(entry) for entry in results.entries if entry.protocol.get("uses_old_facts")}
    rows = [
        [
            label,
            *(
                next((cell(entry, column) for entry in column if entry.method == method), Cell("–", is_figure=True))
                for column in columns.values()
            ),
        ]
        for method, label in methods.items()
    ]
    return ["Method", *columns], rows


def _best(column: list[Entry], path: str) -> Entry:
    return max(column, key=lambda entry: over_seeds(entry.values(path).values())["mean"] or 0)


def by_data(results: Results, title: str, path: str) -> Table:
    def cell(entry: Entry, column: list[Entry]) -> Cell:
        if not entry.seeds:
            return Cell(entry.status)
        values, best = entry.values(path), _best(column, path)
        missing = f" of {entry.planned_seeds}" if len(entry.seeds) < entry.planned_seeds else ""
        difference = paired(values, best.values(path))
        close = (
            " ≈"
            if entry is not best and difference and difference.margin is not None and not difference.is_clear
            else ""
        )
        return mean_cell(values, bold=entry is best and len(column) > 1, suffix=f" ({len(values)}{missing}){close}")

    note = "Mean ± standard deviation (seeds)."
    if len({entry.method for entry in results.entries}) > 1:
        note += " Bold is the best of its column, and ≈ is within noise of it."
    if any(entry.protocol.get("uses_old_facts") for entry in results.entries):
        note += f" {OLD_FACTS_NOTE}"
    return Table(title, *_grid(results, cell), note)


def ablations(results: Results) -> Table:
    def cell(entry: Entry, column: list[Entry]) -> Cell:
        full = next(
            (each for each in column if each.source == entry.source and each.method.split(" (")[0] == "full"), None
        )
        if entry is full:
            return mean_cell(entry.values("test/mrr"))
        return _difference(paired(entry.values("test/mrr"), full.values("test/mrr") if full else {}))

    header, rows = _grid(results, cell)
    note = "Test MRR minus that of the variant named full, with its paired 95% interval over seeds; ≈ is within noise."
    return Table("Ablations", header, [row for row in rows if any(each.text != "–" for each in row[1:])], note)


def by_entry(results: Results, title: str, paths: Mapping[str, str], note: str, digits: int = 4) -> Table:
    rows = [
        [_method(entry), Cell(condition), *(mean_cell(entry.values(path), digits=digits) for path in paths.values())]
        for entry, condition in zip(results.entries, results.conditions, strict=True)
        if entry.values(next(iter(paths.values())))
    ]
    return Table(title, ["Method", "Data", *paths], rows, note)


def cost(results: Results) -> Table:
    rows = []
    for entry, condition in zip(results.entries, results.conditions, strict=True):
        if entry.seeds:
            seconds = {seed: metrics["seconds"] for seed, metrics in entry.seeds.items()}
            evaluation = {seed: phases.get("evaluation", 0.0) for seed, phases in seconds.items()}
            training = {
                seed: sum(phases.values()) - evaluation[seed] - phases.get("data", 0)
                for seed, phases in seconds.items()
            }
            memory = mean_cell(entry.values("peak_memory_mb"), digits=0)
            rows.append(
                [
                    _method(entry),
                    Cell(condition),
                    mean_cell(training, digits=1),
                    mean_cell(evaluation, digits=1),
                    memory,
                ]
            )
    note = (
        "Per seed. In a sweep, a stage that several trials share counts only for the one that computed it, "
        "and memory is its actor's peak."
    )
    return Table("Time and memory", ["Method", "Data", "Training, s", "Evaluation, s", "Peak memory, MB"], rows, note)


def commands(results: Results) -> Table:
    rows = [[Cell(entry.method), Cell(entry.data), Cell(entry.command, is_command=True)] for entry in results.entries]
    note = (
        "Each command gives its first seed's figures. "
        "Any other trial runs again from its own file in the sweep's trials folder."
    )
    return Table("Running a figure again", ["Method", "Data", "Command"], rows, note)


def _all(results: Results) -> Iterator[Table]:
    leaderboards = [
        leaderboard(sweep, *group)
        for sweep in results.sweeps
        if sweep.searched
        for group in sweep.titled_groups().items()
    ]
    comparisons = [
        by_data(results, "Test MRR, published protocol", "test/mrr"),
        by_data(results, "Test MRR, current protocol", "test_current/mrr"),
        ablations(results),
    ]
    # One search is about its trials. Anything more is about how the winners compare.
    yield from leaderboards + comparisons if len(results.entries) == 1 else comparisons + leaderboards
    yield failures(results)
    hits = {f"Hits@{k}": f"test/hits@{k}" for k in (1, 3, 10)}
    yield by_entry(results, "Hits", hits, "Test facts, published protocol.")
    yield by_entry(
        results,
        "Transfer and forgetting",
        {"BWT": "bwt", "FWT": "fwt", "RtF": "rtf"},
        "BWT is the mean change of a session's MRR from when it was learned to the end. "
        "FWT is the retriever's mean MRR on a "
        "session before training on it. RtF is the mean of final / (learned + final): 0.5 means no forgetting.",
    )
    yield by_entry(
        results,
        "Old and new entities",
        {"Old entities only": "entities/old/mrr", "With a new entity": "entities/new/mrr"},
        "Test MRR from session 1 on, by whether a fact has an entity that its session introduced.",
    )
    yield by_entry(
        results,
        "Retriever and reranker",
        {
            "Retriever MRR": "retriever/test/mrr",
            "Reranked MRR": "test/mrr",
            "Recall at k_ret": "recall/k_ret",
            "Recall at k_rerank": "recall/k_rerank",
        },
        "Test facts, published protocol.",
    )
    yield cost(results)
    yield commands(results)


def tables(results: Results) -> list[Table]:
    return [table for table in _all(results) if table.rows]
