"""Which plots a report has, and writing them as pictures."""

import io
import warnings
from collections.abc import Iterator
from pathlib import Path

import matplotlib as mpl

from ckgc.errors import UserError
from ckgc.report.canvas import Plot
from ckgc.report.results import Results
from ckgc.report.search_plots import search_plots
from ckgc.report.session_plots import by_session, heat_map
from ckgc.terminal import track

STYLE = {
    "text.parse_math": False,  # A name with dollar signs is still a name.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "svg.hashsalt": "ckgc",
}
MOST_OF_A_KIND = 6


def _all(results: Results) -> Iterator[Plot]:
    continual = results.matrices[results.matrices.groupby("data").trained.transform("max") > 0]
    for data, cells in list(continual.groupby("data", sort=False))[:MOST_OF_A_KIND]:
        yield by_session(str(data), cells)
    for (method, data), cells in list(continual.groupby(["method", "data"], sort=False))[:MOST_OF_A_KIND]:
        yield heat_map(f"{method} on {data}", cells)
    searches = [
        (name, trials) for sweep in results.sweeps if sweep.searched for name, trials in sweep.titled_groups().items()
    ]
    for title, trials in searches[:MOST_OF_A_KIND]:
        yield from search_plots(title, trials)


def draw(results: Results) -> list[Plot]:
    with mpl.rc_context(STYLE):
        return list(_all(results))


def rendered(plot: Plot, form: str) -> bytes:
    picture = io.BytesIO()
    with mpl.rc_context(STYLE), warnings.catch_warnings(action="ignore"):  # about letters that the font lacks
        plot.figure.savefig(picture, format=form, dpi=200)
    return picture.getvalue()


def save_plots(results: Results, folder: Path, overwrite: bool) -> None:
    files = {
        folder / f"{number:02}-{plot.name}.{form}": plot
        for number, plot in enumerate(draw(results), 1)
        for form in ("pdf", "png")
    }
    if not overwrite and (taken := [file for file in files if file.exists()]):
        raise UserError(f"{taken[0]} exists. Choose another --plots, or replace it with --overwrite.")
    folder.mkdir(parents=True, exist_ok=True)
    for file, plot in track(files.items(), "Drawing"):
        file.write_bytes(rendered(plot, file.suffix[1:]))
