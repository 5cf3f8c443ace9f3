"""The `ckgc` command. Each command imports what it needs when it runs, so that `--help` is instant."""

from typing import Any

import typer

from ckgc.cli import data, runs, sweeps

_OPTIONS: dict[str, Any] = {
    "no_args_is_help": True,
    "add_completion": False,
    "pretty_exceptions_enable": False,
    "rich_markup_mode": None,
}

app = typer.Typer(help="Continual knowledge graph completion, swept on Ray.", **_OPTIONS)
for command in (sweeps.sweep, runs.train, runs.update, runs.evaluate, runs.predict, sweeps.report, runs.export):
    app.command()(command)

data_app = typer.Typer(help="Benchmarks, checks, and your own graph cut into sessions.", **_OPTIONS)
data_app.command("list")(data.list_benchmarks)
for data_command in (data.get, data.inspect, data.split):
    data_app.command()(data_command)
app.add_typer(data_app, name="data")
