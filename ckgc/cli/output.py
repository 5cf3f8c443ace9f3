"""What a command prints: results on standard output, and everything else on standard error."""

import json
import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import Any

import typer

from ckgc.errors import UserError


@contextmanager
def working() -> Iterator[None]:
    """Show progress, keep libraries off standard output, and turn a mistake into a message and status 2."""
    from ckgc import terminal

    class Notes(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            terminal.console.print(terminal.printable(record.getMessage()))

    log = logging.getLogger("ckgc")
    log.handlers, log.propagate = [Notes()], False
    log.setLevel(logging.INFO)
    try:
        with redirect_stdout(sys.stderr), terminal.shown():
            yield
    except (UserError, OSError) as error:
        typer.echo(f"Error: {terminal.printable(str(error))}", err=True)
        raise typer.Exit(2) from None


def emit(result: Any, as_json: bool, show: Callable[[Any], None]) -> None:
    if as_json:
        typer.echo(json.dumps(result))
    else:
        show(result)


def say(*things: Any) -> None:
    from rich.console import Console

    from ckgc.terminal import printable

    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)
    for thing in things:
        console.print(printable(thing) if isinstance(thing, str) else thing, soft_wrap=isinstance(thing, str))


def show_metrics(metrics: Mapping[str, Any]) -> None:
    from ckgc.terminal import cell, table

    rows = {"test": metrics["test"], "test, current protocol": metrics["test_current"], "validation": metrics["valid"]}
    if "retriever" in metrics:
        rows["test, before reranking"] = metrics["retriever"]["test"]
    say(table(["", *metrics["test"]], [[name, *values.values()] for name, values in rows.items()]))
    if metrics["bwt"] is not None:
        say("   ".join(f"{name} {cell(metrics[name.lower()])}" for name in ("FWT", "BWT", "RtF")))
    if metrics.get("recall"):
        say("   ".join(f"recall at {name} {cell(share)}" for name, share in metrics["recall"].items()))
    if metrics["protocol"]["uses_old_facts"]:
        say("This method uses old facts.")
    if (old := metrics.get("update", {}).get("old_sessions")) and old["queries"]:
        say(
            f"Test MRR on {old['queries']:,} queries of the old sessions: {cell(old['before'])} before, "
            f"{cell(old['after'])} after."
        )
