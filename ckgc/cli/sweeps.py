"""The commands that run and report sweeps."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from ckgc.cli.options import DATA_HELP, Columns, Encoding, Header, Json, Overwrite, Separator, Set, settings_from
from ckgc.cli.output import emit, say, working
from ckgc.errors import UserError

INTERRUPTED = 130


def sweep(
    space: Annotated[
        str | None,
        typer.Argument(metavar="SPACE", help="A YAML file or a shipped name: demo (the default), retriever, full, …"),
    ] = None,
    data: Annotated[str | None, typer.Option("--data", metavar="DATA", help=DATA_HELP)] = None,
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="A folder or a URI. By default a new folder, whose path is printed."),
    ] = None,
    trials: Annotated[int | None, typer.Option(metavar="N", help="How many settings to try.")] = None,
    seeds: Annotated[str | None, typer.Option(metavar="0,1,2", help="The seeds of each trial.")] = None,
    pairs: Set = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the sweep in --out, or start it if there is none.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the trials and an estimate of their cost.")] = False,
    max_hours: Annotated[
        float | None, typer.Option(metavar="HOURS", help="End cleanly after this long, with the results so far.")
    ] = None,
    columns: Columns = None,
    separator: Separator = None,
    header: Header = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Search settings on Ray Tune, over several seeds."""
    try:
        with working():
            from ckgc.terminal import busy

            with busy("Starting"):
                from ckgc.sweep.driver import run_sweep

            values = settings_from(pairs, columns=columns, separator=separator, header=header, encoding=encoding)
            result = run_sweep(
                space,
                data=data,
                out=out,
                trials=trials,
                seeds=_seeds(seeds),
                settings=values,
                resume=resume,
                dry_run=dry_run,
                max_hours=max_hours,
            )
    except KeyboardInterrupt:
        typer.echo(
            "Interrupted. Finished sessions are kept: go on with --resume and the sweep's folder as --out.", err=True
        )
        raise typer.Exit(INTERRUPTED) from None
    emit(result, as_json, _show_plan if dry_run else lambda summary: _show_summary(summary, out or summary["folder"]))
    if not dry_run and result["trials"]["failed"]:
        raise typer.Exit(1)


def _seeds(text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(seed) for seed in text.replace(",", " ").split()]
    except ValueError:
        raise UserError(f"--seeds {text}: expected whole numbers, as in --seeds 0,1,2.") from None


def _show_plan(plan: dict[str, Any]) -> None:
    from ckgc.terminal import table

    rows = [
        [trial["trial"], trial["data"], trial["variant"], *map(str, trial["settings"].values())]
        for trial in plan["trials"]
    ]
    cost = plan["estimate"]
    say(
        table(["trial", "data", "variant", *plan["trials"][0]["settings"]], rows),
        f"{len(rows)} trials × {len(plan['seeds'])} seeds, "
        f"each with cpu {plan['resources']['cpu']} and gpu {plan['resources']['gpu']}.",
        f"Estimated: {cost['memory_gb_per_trial']} GB of memory per trial, {cost['disk_gb']} GB of disk, "
        f"{cost['trial_hours']:.2g} hours of trial time.",
        *plan["notes"],
    )


def _show_summary(summary: dict[str, Any], location: str) -> None:
    from ckgc import journal
    from ckgc.folder import Folder
    from ckgc.sweep.display import leaderboard, spread

    say(leaderboard(journal.read_all(Folder.at(location))))
    if best := summary["best"]:
        searched = shlex.join(word for key, value in best["searched"].items() for word in ("--set", f"{key}={value}"))
        say(
            f"Best: trial {best['trial']}, test MRR {spread(best['test']['mrr'])} "
            f"({spread(best['test_current']['mrr'])} in the current protocol).",
            *([f"Its settings: {searched}"] if searched else []),
            f"Its run: {best['run']}",
        )
    say(f"Report: {summary['folder']}/report.html", *filter(None, [summary["note"]]))


def report(
    folders: Annotated[list[str], typer.Argument(metavar="DIR", help="Sweeps or runs, finished or not.")],
    form: Annotated[
        str | None, typer.Option("--format", metavar="md|latex|csv|html", help="By default as --out ends, or md.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="By default standard output.")] = None,
    plots: Annotated[Path | None, typer.Option(metavar="DIR", help="Also write each plot as PDF and PNG.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Make tables and plots from sweeps or runs, without a cluster."""
    with working():
        from ckgc.report import formats
        from ckgc.report.results import load_results

        render = formats.renderer(form, out)
        if out and out.exists() and not overwrite:
            raise UserError(f"{out} exists. Choose another --out, or replace it with --overwrite.")
        results = load_results(*folders)
        text = render(results)
        if out:
            out.parent.mkdir(parents=True, exist_ok=True)
            out.write_text(text, "utf-8")
        if plots:
            from ckgc.report.plots import save_plots

            save_plots(results, plots, overwrite)
    emit(
        formats.as_json(results) if as_json else None,
        as_json,
        lambda _: say(f"Wrote {out}") if out else typer.echo(text, nl=False),
    )
