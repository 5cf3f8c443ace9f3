"""Plots of a search: where its trials stopped, and how its parameters matter."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import LogLocator, NullFormatter

from ckgc.journal import Trial
from ckgc.report.canvas import MOST_LABELS, Plot, canvas, whole_numbers
from ckgc.report.statistics import importance

BLUE = "#1f5fa8"
MARKS = {"pruned": ("#9aa3af", "x"), "failed": ("#c0392b", "s"), "running": ("#d68910", ">"), "finished": (BLUE, "o")}
MOST_TIMES_SHOWN = 30


def search_plots(title: str, trials: list[Trial]) -> Iterator[Plot]:
    started = [trial for trial in trials if trial.steps]
    if any(len(trial.steps) > 1 for trial in started):
        yield pruning(title, started)
    usable = [trial for trial in started if trial.status in ("finished", "pruned")]
    if len(usable) < 2:
        return
    search = Search.of(title, usable)
    yield from map(search.sensitivity, search.values)
    if {"strategy.beta", "strategy.lambda_h"} <= set(search.values):
        yield search.beta_against_lambda()
    if {"reranker.k_ret", "reranker.k_rerank"} <= set(search.values):
        yield search.retrieval_sizes()
    if len(search.values.columns) > 1:
        yield search.importances()


def pruning(title: str, trials: list[Trial]) -> Plot:
    figure, axes = canvas(title, "session", "validation MRR, less the session's median")
    paths = [{step: trial.valid(step=step)["mean"] for step in range(len(trial.steps))} for trial in trials]
    means = pd.DataFrame(paths, dtype=float)
    curves = [row.dropna().reset_index().to_numpy(float) for _, row in (means - means.median()).iterrows()]
    for status, (colour, marker) in MARKS.items():
        if mine := [curve for curve, trial in zip(curves, trials, strict=True) if trial.status == status]:
            axes.add_collection(LineCollection(mine, colors=colour, linewidths=0.9, alpha=0.7))
            ends = np.array([curve[-1] for curve in mine])
            axes.scatter(*ends.T, color=colour, marker=marker, s=22, label=f"{status} ({len(mine)})")
    axes.legend()
    whole_numbers(axes.xaxis)
    return Plot("asha", "Where each trial stopped.", figure)


@dataclass(frozen=True)
class Search:
    """Trials at the last session that all of them reached, so that pruning does not bias the picture."""

    title: str
    label: str
    values: pd.DataFrame
    """A column for each parameter that varies."""
    figures: pd.DataFrame
    """The `mean` and `std` of validation MRR, and the `seconds` up to there."""

    @classmethod
    def of(cls, title: str, trials: list[Trial]) -> "Search":
        sessions = min(len(trial.steps) for trial in trials)
        values = pd.DataFrame([trial.values for trial in trials])
        figures = pd.DataFrame([trial.valid(step=sessions - 1) for trial in trials])
        figures["seconds"] = [
            sum(row["seconds"] for step in trial.steps[:sessions] for row in step["seeds"]) for trial in trials
        ]
        varying = values.loc[:, values.astype(str).nunique() > 1]
        return cls(title, f"validation MRR after session {sessions - 1}", varying, figures)

    def sensitivity(self, key: str) -> Plot:
        figure, axes = canvas(self.title, key, self.label)
        points = _place(axes, "x", self.values[key]), self.figures["mean"], self.figures["std"]
        axes.errorbar(*points, fmt="o", color=BLUE, markersize=4, elinewidth=0.7, alpha=0.8)
        caption = f"Sensitivity to {key}: each trial, ± one standard deviation over seeds."
        return Plot(f"sensitivity-{key}", caption, figure)

    def beta_against_lambda(self) -> Plot:
        figure, axes = canvas(self.title, "β", "λ_h")
        x, y = _place(axes, "x", self.values["strategy.beta"]), _place(axes, "y", self.values["strategy.lambda_h"])
        figure.colorbar(axes.scatter(x, y, c=self.figures["mean"], s=130), label=self.label)
        return Plot("beta-lambda-h", "β against λ_h.", figure)

    def retrieval_sizes(self) -> Plot:
        figure, axes = canvas(self.title, "k_rerank: the LM's cost per query grows with it", self.label)
        for k_ret, rows in self.values.join(self.figures).groupby("reranker.k_ret"):
            curve = rows.groupby("reranker.k_rerank")[["mean", "seconds"]].mean()
            axes.plot(curve.index, curve["mean"], marker="o", label=f"k_ret {k_ret}")
            for k_rerank, mrr, seconds in curve.itertuples() if len(self.values) <= MOST_TIMES_SHOWN else ():
                axes.annotate(f"{seconds:.0f} s", (k_rerank, mrr), (3, 4), textcoords="offset points", fontsize=7)
        _place(axes, "x", self.values["reranker.k_rerank"])
        axes.legend()
        caption = "k_ret and k_rerank against cost. A label is the trial's own time, without shared stages."
        return Plot("retrieval-sizes", caption, figure)

    def importances(self) -> Plot:
        shares = self.values.apply(importance, scores=self.figures["mean"]).sort_values()
        figure, axes = canvas(self.title, "share of the variance explained", "")
        axes.bar_label(axes.barh(shares.index, shares, color=BLUE, height=0.6), fmt="%.2f", padding=3)
        axes.set_xlim(0, 1.1)
        caption = f"Parameter importance, each taken alone, from {len(self.values)} trials. It is rough below about 20."
        return Plot("importance", caption, figure)


def _place(axes: Axes, side: str, values: pd.Series) -> pd.Series:
    """A parameter's positions along an axis: logarithmic where they span a decade, in turn where they are words."""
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
