"""The commands that make or use one run."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ckgc.cli.options import Columns, Data, Encoding, Header, Json, Overwrite, RunPath, Separator, Set, settings_from
from ckgc.cli.output import emit, say, show_metrics, working
from ckgc.errors import UserError

if TYPE_CHECKING:
    from ckgc.run import Run


def _open(path: str) -> "Run":
    from ckgc.hardware import tune_process
    from ckgc.run import Run

    tune_process()
    return Run(path)


def train(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run folder to make.")],
    preset: Annotated[
        str, typer.Option(metavar="NAME", help="default, accurate, transe-200, or paper-paal, -lora or -larks.")
    ] = "default",
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Settings in YAML or JSON; also a run.json or a sweep's trial.")
    ] = None,
    pairs: Set = None,
    seed: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="By default 0, or the seed of a run.json.")
    ] = None,
    sessions: Annotated[int | None, typer.Option(help="Train only the first N sessions.", metavar="N")] = None,
    columns: Columns = None,
    separator: Separator = None,
    header: Header = None,
    encoding: Encoding = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Train one setting through all sessions, without Ray."""
    with working():
        from ckgc import run
        from ckgc.hardware import tune_process
        from ckgc.settings import flatten
        from ckgc.yaml_files import read_mapping

        tune_process()
        stored = read_mapping(config) if config else {}
        preset, stored_seed = stored.pop("preset", preset), stored.pop("seed", 0)
        values = flatten(stored.get("settings", stored))
        values |= settings_from(pairs, columns=columns, separator=separator, header=header, encoding=encoding)
        seed = stored_seed if seed is None else seed
        trained = run.train(
            data, out, preset=preset, settings=values, seed=seed, sessions=sessions, overwrite=overwrite
        )
    emit(trained.metrics, as_json, show_metrics)


def update(
    run: RunPath,
    path: Annotated[
        str | None, typer.Argument(metavar="PATH", help="A file of facts, or a folder with train, valid and test.")
    ] = None,
    rollback: Annotated[bool, typer.Option("--rollback", help="Undo the last update.")] = False,
    pairs: Set = None,
    columns: Columns = None,
    separator: Separator = None,
    header: Header = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Learn new facts as the run's next session."""
    with working():
        if rollback == (path is not None):
            raise UserError("Give either PATH, with the new facts, or --rollback.")
        values = settings_from(pairs, columns=columns, separator=separator, header=header, encoding=encoding)
        metrics = _open(run).rollback() if path is None else _open(run).update(path, settings=values)
    emit(metrics, as_json, show_metrics)


def evaluate(run: RunPath, pairs: Set = None, as_json: Json = False) -> None:
    """Evaluate a stored run again, on validation and test."""
    with working():
        metrics = _open(run).evaluate(settings_from(pairs))
    emit(metrics, as_json, show_metrics)


def predict(
    run: RunPath,
    head: Annotated[str | None, typer.Option(metavar="X", help="Ask for this entity's tails: an id or a name.")] = None,
    tail: Annotated[str | None, typer.Option(metavar="X", help="Ask for this entity's heads.")] = None,
    relation: Annotated[str | None, typer.Option(metavar="R", help="An id or a name.")] = None,
    queries: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Tab-separated lines: head, relation, ? or ?, relation, tail."),
    ] = None,
    top: Annotated[int, typer.Option(metavar="K", help="Answers per query.")] = 10,
    session: Annotated[int | None, typer.Option(metavar="N", help="Whose LoRA reranks. By default the latest.")] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Show the paths behind each answer of a graph reranker.")
    ] = False,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Rank answers among all entities, hiding training facts."""
    with working():
        from ckgc.data.queries import read_queries
        from ckgc.data.settings import DataSettings
        from ckgc.prediction import QueryError

        if queries and (head or tail or relation):
            raise UserError("Give either --queries, or --relation with --head or --tail.")
        reading = DataSettings.parse({"encoding": encoding or "utf-8"}, "--")
        asked, lines = read_queries(queries, reading.encoding) if queries else ([(head, relation, tail)], [])
        try:
            results = _open(run).answers(asked, top=top, session=session, explain=explain)
        except QueryError as error:
            raise UserError(f"{queries}, line {lines[error.index]}: {error}" if queries else str(error)) from None
    emit(results, as_json, _show_answers)


def _show_answers(results: list[dict[str, Any]]) -> None:
    """Plain lines, since laying out a table for each of many queries would take longer than ranking them."""
    from ckgc.terminal import printable

    lines = []
    for result in results:
        lines.append("(" + ", ".join(result["query"].values()) + ")")
        for rank, answer in enumerate(result["answers"], 1):
            identity = "" if answer["id"] == answer["name"] else f"  [{answer['id']}]"
            lines.append(f"{rank:4}  {answer['score']:8.3f}  {answer['name']}{identity}")
            lines += (f"{'':16}{path['confidence']:4.0%}  {path['text']}" for path in answer.get("paths", ()))
    typer.echo(printable("\n".join(lines)))


def export(
    run: RunPath,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write the embeddings with their ids and names, and the adapters."""
    with working():
        files = [str(file) for file in _open(run).export(out, overwrite=overwrite)]
    emit({"files": files}, as_json, lambda result: say(*files))
