"""What all plots share."""

import textwrap
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

MOST_LABELS = 8


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    figure: Figure


def canvas(title: str, x: str, y: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5, 3.5), layout="constrained")
    return figure, figure.add_subplot(title=textwrap.fill(title, 55), xlabel=x, ylabel=y)


def whole_numbers(*axes: Axis) -> None:
    for axis in axes:
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
