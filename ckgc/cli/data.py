"""The `ckgc data` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ckgc.cli.options import Columns, Data, Encoding, Header, Json, Separator, Set, settings_from
from ckgc.cli.output import emit, say, working

if TYPE_CHECKING:
    from ckgc.data.settings import DataSettings


def _reading(pairs: list[str] | None, **options: Any) -> "DataSettings":
    from ckgc.data.settings import DataSettings

    values = settings_from(pairs, **options)
    return DataSettings.parse({key.removeprefix("data."): value for key, value in values.items()}, "data.")


def _show_rows(rows: list[dict[str, Any]]) -> None:
    from ckgc.terminal import table

    say(table(list(rows[0]), [list(row.values()) for row in rows]))


def _show_inspection(result: dict[str, Any]) -> None:
    _show_rows([{"session": number} | session for number, session in enumerate(result["sessions"])])
    say(*result["notes"])


def list_benchmarks(as_json: Json = False) -> None:
    """List the benchmarks whose names work as DATA."""
    with working():
        from ckgc.data import catalogue

        rows = [catalogue.about(name) for name in catalogue.benchmarks()]
    emit(rows, as_json, _show_rows)


def get(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A benchmark's name.")], as_json: Json = False
) -> None:
    """Download a benchmark into the cache, and print its folder."""
    with working():
        from ckgc.data import catalogue

        result = {"path": str(catalogue.fetch(name))} | catalogue.about(name)
    emit(result, as_json, lambda result: say(result["path"]))


def inspect(
    data: Data,
    pairs: Set = None,
    columns: Columns = None,
    separator: Separator = None,
    header: Header = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Show sizes, overlaps, untrained entities and missing names."""
    with working():
        from ckgc.data.inspection import inspection
        from ckgc.data.load import load

        reading = _reading(pairs, columns=columns, separator=separator, header=header, encoding=encoding)
        result = inspection(load(data, reading))
    emit(result, as_json, _show_inspection)


def split(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file of facts.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to make.")],
    by: Annotated[
        str | None,
        typer.Option(
            metavar="KIND", help="time, entity, relation or fact. By default time if there is one, else fact."
        ),
    ] = None,
    sessions: Annotated[int | None, typer.Option(metavar="N", help="How many sessions. 5 by default.")] = None,
    every: Annotated[
        str | None, typer.Option(metavar="PERIOD", help="With time: a session per day, week, month, quarter or year.")
    ] = None,
    date_format: Annotated[str | None, typer.Option(metavar="FORMAT", help="Of the times, as in %d/%m/%Y.")] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Seeds the order of growth.")] = 0,
    pairs: Set = None,
    columns: Columns = None,
    separator: Separator = None,
    header: Header = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Cut one file of facts into session folders."""
    with working():
        from ckgc.data.inspection import inspection
        from ckgc.data.splitting import Cut, split_file

        options = {"by": by, "sessions": sessions, "every": every, "date_format": date_format, "seed": seed}
        reading = _reading(pairs, columns=columns, separator=separator, header=header, encoding=encoding)
        result = inspection(split_file(file, out, Cut.parse(options, "--"), reading))
    emit(result, as_json, _show_inspection)
