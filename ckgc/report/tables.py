"""The report's tables in their order, and those that compare methods."""

from collections.abc import Callable, Iterator, Mapping

from ckgc.evaluate.metrics import mean_of
from ckgc.report.cells import NO_FIGURE, Cell, Table, difference_cell, mean_cell
from ckgc.report.results import Entry, Results
from ckgc.report.statistics import paired
from ckgc.report.trial_tables import failures, leaderboard

OLD_FACTS = " †"
OLD_FACTS_NOTE = "† uses old facts."


def _method(entry: Entry) -> Cell:
    return Cell(entry.method + (OLD_FACTS if entry.protocol.get("uses_old_facts") else ""))


def _grid(results: Results, cell: Callable[[Entry, list[Entry]], Cell]) -> tuple[list[str], list[list[Cell]]]:
    """Methods down and data sets across. `cell` gets an entry and its column."""
    columns: dict[str, list[Entry]] = {}
    for entry, condition in zip(results.entries, results.conditions, strict=True):
        columns.setdefault(condition, []).append(entry)
    methods = {entry.method: _method(entry) for entry in results.entries}
    methods |= {entry.method: _method(entry) for entry in results.entries if entry.protocol.get("uses_old_facts")}
    cells = [{entry.method: cell(entry, column) for entry in column} for column in columns.values()]
    rows = [[label, *(column.get(method, NO_FIGURE) for column in cells)] for method, label in methods.items()]
    return ["Method", *columns], rows


def _best(column: list[Entry], path: str) -> Entry:
    return max(column, key=lambda entry: mean_of(entry.values(path).values()) or 0)


def by_data(results: Results, title: str, path: str) -> Table:
    def cell(entry: Entry, column: list[Entry]) -> Cell:
        if not entry.seeds:
            return Cell(entry.status)
        values, best = entry.values(path), _best(column, path)
        missing = f" of {entry.planned_seeds}" if len(entry.seeds) < entry.planned_seeds else ""
        difference = paired(values, best.values(path))
        close = entry is not best and difference and difference.margin is not None and not difference.is_clear
        suffix = f" ({len(values)}{missing}){' ≈' if close else ''}"
        return mean_cell(values, bold=entry is best and len(column) > 1, suffix=suffix)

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
        return difference_cell(paired(entry.values("test/mrr"), full.values("test/mrr") if full else {}))

    header, rows = _grid(results, cell)
    note = "Test MRR minus that of the variant named full, with its paired 95% interval over seeds; ≈ is within noise."
    return Table("Ablations", header, [row for row in rows if set(row[1:]) != {NO_FIGURE}], note)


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
            times = (mean_cell(each, digits=1) for each in (training, evaluation))
            rows.append([_method(entry), Cell(condition), *times, mean_cell(entry.values("peak_memory_mb"), digits=0)])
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
        "FWT is the retriever's mean MRR on a session before training on it. "
        "RtF is the mean of final / (learned + final): 0.5 means no forgetting.",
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
