"""Plots of test MRR from session to session. `cells` are rows of `Results.matrices`."""

import textwrap

import numpy as np
import pandas as pd

from ckgc.report.canvas import MOST_LABELS, Plot, canvas, whole_numbers


def heat_map(title: str, cells: pd.DataFrame) -> Plot:
    sessions = range(cells.trained.max() + 1)
    learned = cells[cells.tested <= cells.trained].pivot_table("mrr", "trained", "tested")
    matrix = learned.reindex(index=sessions, columns=sessions).to_numpy()
    figure, axes = canvas(title, "tested on session", "after training session")
    image = axes.imshow(matrix, cmap="Blues", aspect="auto")
    figure.colorbar(image, label="test MRR")
    for (row, column), value in np.ndenumerate(matrix) if len(matrix) <= MOST_LABELS else ():
        if not np.isnan(value):
            colour = "white" if image.norm(value) > 0.6 else "black"
            axes.text(column, row, f"{value:.3f}", ha="center", va="center", color=colour)
    whole_numbers(axes.xaxis, axes.yaxis)
    caption = "Each session's test MRR, mean over seeds. A column that fades downwards is being forgotten."
    return Plot("sessions", caption, figure)


def by_session(data: str, cells: pd.DataFrame) -> Plot:
    figure, axes = canvas(data, "after training session", "mean test MRR of the sessions so far")
    lines, names = list[object](), []
    for method, rows in cells[cells.tested <= cells.trained].groupby("method", sort=False):
        seeds = rows.groupby(["trained", "seed"]).mrr.mean().groupby("trained")
        mean, spread = seeds.mean(), seeds.std().fillna(0)
        style = ["-", "--", ":"][len(lines) // 10 % 3]  # The colours repeat after ten.
        (line,) = axes.plot(mean.index, mean, marker="o", markersize=3, linestyle=style)
        axes.fill_between(mean.index, mean - spread, mean + spread, alpha=0.2, color=line.get_color(), linewidth=0)
        lines.append(line)
        names.append(textwrap.fill(str(method), 22))
    if len(lines) > 1:
        figure.legend(lines, names, loc="outside right upper", fontsize=7)
    whole_numbers(axes.xaxis)
    caption = "MRR by session, ± one standard deviation over seeds. Unlike in the tables, sessions weigh equally."
    return Plot("mrr-by-session", caption, figure)
