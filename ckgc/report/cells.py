"""A table in a form that every format can write, and how figures are written in it."""

from collections.abc import Mapping
from dataclasses import dataclass

from ckgc.evaluate.metrics import over_seeds
from ckgc.report.statistics import Difference


@dataclass(frozen=True)
class Cell:
    text: str
    bold: bool = False
    is_figure: bool = False
    is_command: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[Cell]]
    note: str = ""


NO_FIGURE = Cell("–", is_figure=True)


def mean_cell(values: Mapping[int, float], bold: bool = False, digits: int = 4, suffix: str = "") -> Cell:
    summary = over_seeds(values.values())
    if not values:
        return NO_FIGURE
    spread = f" ± {summary['std']:.{digits}f}" if len(values) > 1 else ""
    return Cell(f"{summary['mean']:.{digits}f}{spread}{suffix}", bold, is_figure=True)


def difference_cell(difference: Difference | None) -> Cell:
    if difference is None:
        return NO_FIGURE
    if difference.margin is None:
        return Cell(f"{difference.mean:+.4f} (one seed)", is_figure=True)
    low, high = difference.mean - difference.margin, difference.mean + difference.margin
    return Cell(
        f"{difference.mean:+.4f} [{low:+.4f}, {high:+.4f}]{'' if difference.is_clear else ' ≈'}", is_figure=True
    )


def value_cell(value: object) -> Cell:
    return Cell(f"{value:.4g}" if isinstance(value, float) else str(value), is_figure=isinstance(value, int | float))
