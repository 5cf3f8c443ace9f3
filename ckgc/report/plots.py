"""The report's plots."""

import io
import textwrap
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from ckgc.errors import UserError
from ckgc.journal import Trial
from ckgc.report.results import Results
from ckgc.report.statistics import importance

STYLE = {
    "text.parse_math": False,  # A name with dollar signs is still a name.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "svg.hashsalt": "ckgc",
}
BLUE, GREY, RED = "#1f5fa8", "#9aa3af", "#c0392b"
MOST_OF_A_KIND = 6
MOST_LABELS = 8


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    figure: Figure


def _axes(title: str, x: str, y: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5, 3.5), layout="constrained")
    return figure, figure.add_subplot(title=textwrap.fill(title, 55), xlabel=x, ylabel=y)


def _whole_numbers(*axes: mpl.axis.Axis) -> None:
    for axis in axes:
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _place(axes: Axes, side: str, values: pd.Series) -> pd.Series:
    """Positions for a parameter's values along an axis: logarithmic where they span a decade, in turn where
    they are words.
    """
    if not pd.api.types.is_numeric_dtype(values) or values.dtype == bool:
        return values.astype(str)
    axis = getattr(axes, f"{side}axis")
    if values.min() > 0 and values.max() >= 8 * values.min():
        axes.set(**{f"{side}scale": "log"})
        axis.set_minor_formatter(NullFormatter())
        axis.set_major_formatter("{x:g}")
        axis.set_major_locator(LogLocator(subs=(1, 3)))
    if values.nunique() <= MOST_LABELS and values.duplicated().any():
        axis.set_ticks(sorted(values.unique()))
    return values


def heat_map(title: str, cells: pd.DataFrame) -> Plot:
    matrix = cells[cells.tested <= cells.trained].pivot_table("mrr", "trained", "tested")
    matrix = matrix.reindex(index=range(cells.trained.max() + 1), columns=range(cells.trained.max() + 1)).to_numpy()
    figure, axes = _axes(title, "tested on session", "after training session")
    image = axes.imshow(matrix, cmap="Blues", aspect="auto")
    figure.colorbar(image, label="test MRR")
    for (row, column), value in np.ndenumerate(matrix) if len(matrix) <= MOST_LABELS else ():
        if not np.isnan(value):
            axes.text(
                column,
                row,
                f"{value:.3f}",
                ha="center",
                va="center",
                color="white" if image.norm(value) > 0.6 else "black",
            )
    _whole_numbers(axes.xaxis, axes.yaxis)
    return Plot(
        "sessions",
        "Each session's test MRR, mean over seeds. A column that fades downwards is being forgotten.",
        figure,
    )


def by_session(data: str, cells: pd.DataFrame) -> Plot:
    figure, axes = _axes(data, "after training session", "mean test MRR of the sessions so far")
    lines, names = list[object](), []
    for method, rows in cells[cells.tested <= cells.trained].groupby("method", sort=False):
        seeds = rows.groupby(["trained", "seed"]).mrr.mean().groupby("trained")
        mean, spread = seeds.mean(), seeds.std().fillna(0)
        (line,) = axes.plot(
            mean.index, mean, marker="o", markersize=3, linestyle=["-", "--", ":"][len(lines) // 10 % 3]
        )
        axes.fill_between(mean.index, mean - spread, mean + spread, alpha=0.2, color=line.get_color(), linewidth=0)
        lines.append(line)
        names.append(textwrap.fill(str(method), 22))
    if len(lines) > 1:
        figure.legend(lines, names, loc="outside right upper", fontsize=7)
    _whole_numbers(axes.xaxis)
    return Plot(
        "mrr-by-session",
        "MRR by session, with a band of one standard deviation over seeds. Unlike in the tables, "
        "sessions weigh equally.",
        figure,
    )


def pruning(title: str, trials: list[Trial]) -> Plot:
    figure, axes = _axes(title, "session", "validation MRR, less the session's median")
    means = pd.DataFrame(
        [{step: trial.valid(step=step)["mean"] for step in range(len(trial.steps))} for trial in trials], dtype=float
    )
    curves = [row.dropna().reset_index().to_numpy(float) for _, row in (means - means.median()).iterrows()]
    for status, colour, marker in (
        ("pruned", GREY, "x"),
        ("failed", RED, "s"),
        ("running", "#d68910", ">"),
        ("finished", BLUE, "o"),
    ):
        mine = [curve for curve, trial in zip(curves, trials, strict=True) if trial.status == status]
        if mine:
            axes.add_collection(LineCollection(mine, colors=colour, linewidths=0.9, alpha=0.7))
            axes.scatter(
                *np.array([curve[-1] for curve in mine]).T,
                color=colour,
                marker=marker,
                s=22,
                label=f"{status} ({len(mine)})",
            )
    axes.legend()
    _whole_numbers(axes.xaxis)
    return Plot("asha", "Where each trial stopped.", figure)


def search_plots(title: str, trials: list[Trial]) -> Iterator[Plot]:
    """Trials are compared at the last session that all of them reached, so that pruning does not bias the picture."""
    usable = [trial for trial in trials if trial.status in ("finished", "pruned")]
    if len(usable) < 2:
        return
    session = min(len(trial.steps) for trial in usable) - 1
    values = pd.DataFrame([trial.values for trial in usable])
    values = values.loc[:, values.astype(str).nunique() > 1]
    scores, spreads = (pd.Series([trial.valid(step=session)[each] for trial in usable]) for each in ("mean", "std"))
    score = f"validation MRR after session {session}"

    for key in values:
        figure, axes = _axes(title, key, score)
        axes.errorbar(
            _place(axes, "x", values[key]),
            scores,
            spreads,
            fmt="o",
            color=BLUE,
            markersize=4,
            elinewidth=0.7,
            alpha=0.8,
        )
        yield Plot(
            f"sensitivity-{key}", f"Sensitivity to {key}: each trial, ± one standard deviation over seeds.", figure
        )
    if {"strategy.beta", "strategy.lambda_h"} <= set(values):
        figure, axes = _axes(title, "β", "λ_h")
        dots = axes.scatter(
            _place(axes, "x", values["strategy.beta"]), _place(axes, "y", values["strategy.lambda_h"]), c=scores, s=130
        )
        figure.colorbar(dots, label=score)
        yield Plot("beta-lambda-h", "β against λ_h.", figure)
    if {"reranker.k_ret", "reranker.k_rerank"} <= set(values):
        seconds = [
            sum(row["seconds"] for step in trial.steps[: session + 1] for row in step["seeds"]) for trial in usable
        ]
        figure, axes = _axes(title, "k_rerank: the LM's cost per query grows with it", score)
        for k_ret, rows in values.assign(score=scores, seconds=seconds).groupby("reranker.k_ret"):
            curve = rows.groupby("reranker.k_rerank")[["score", "seconds"]].mean()
            axes.plot(curve.index, curve.score, marker="o", label=f"k_ret {k_ret}")
            for k_rerank, point in curve.iterrows() if len(values) <= 30 else ():
                axes.annotate(
                    f"{point.seconds:.0f} s", (k_rerank, point.score), (3, 4), textcoords="offset points", fontsize=7
                )
        _place(axes, "x", values["reranker.k_rerank"])
        axes.legend()
        yield Plot(
            "retrieval-sizes",
            "k_ret and k_rerank against cost. A label is the trial's own time, without shared stages.",
            figure,
        )
    if len(values.columns) > 1:
        shares = pd.Series({key: importance(values[key], scores) for key in values}).sort_values()
        figure, axes = _axes(title, "share of the variance explained", "")
        axes.bar_label(axes.barh(shares.index, shares, color=BLUE, height=0.6), fmt="%.2f", padding=3)
        axes.set_xlim(0, 1.1)
        yield Plot(
            "importance",
            f"Parameter importance, each taken alone, from {len(usable)} trials. It is rough below about 20.",
            figure,
        )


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
        started = [trial for trial in trials if trial.steps]
        if any(len(trial.steps) > 1 for trial in started):
            yield pruning(title, started)
        yield from search_plots(title, started)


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
    for file, plot in files.items():
        file.write_bytes(rendered(plot, file.suffix[1:]))
