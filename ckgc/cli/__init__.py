"""The `ckgc` command. Each command imports what it needs when it runs, so that `--help` is instant."""

import os
from typing import Annotated, Any

import typer

from ckgc.cli import data, runs, sweeps

_OPTIONS: dict[str, Any] = {
    "no_args_is_help": True,
    "add_completion": False,
    "pretty_exceptions_enable": False,
    "rich_markup_mode": None,
    "context_settings": {"help_option_names": ["-h", "--help"]},
}

FEW_CORES = 4
FIRST_STEPS = """\b
First steps:
  ckgc sweep retriever             a sweep on a demo graph, with no download
  ckgc train facts.csv --out run   your own facts: head, relation, tail
  ckgc predict run --head X --relation R
"""

app = typer.Typer(epilog=FIRST_STEPS, **_OPTIONS)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        typer.echo(f"ckgc {metadata.version('ckgc')}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Continual knowledge graph completion, swept on Ray."""
    # With few cores, a thread that spins while another program holds its partner's core nearly doubles the time.
    # OpenMP reads this when PyTorch is imported.
    if (os.cpu_count() or 1) <= FEW_CORES and "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")


for command in (sweeps.sweep, runs.train, runs.update, runs.evaluate, runs.predict, sweeps.report, runs.export):
    app.command()(command)

data_app = typer.Typer(help="Benchmarks, checks, and your own graph cut into sessions.", **_OPTIONS)
data_app.command("list")(data.list_benchmarks)
for data_command in (data.get, data.inspect, data.split):
    data_app.command()(data_command)
app.add_typer(data_app, name="data")
