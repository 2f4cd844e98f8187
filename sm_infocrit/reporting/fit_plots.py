"""The chosen fit against the data, and shares by candidate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..numerics.arrays import Floats
from .axes import CHOSEN, OTHER, height_for, make_axes, wrapped
from .escaping import plot_text

_LEVEL_COLOURS = [
    OTHER,
    CHOSEN,
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#000000",
    "#882255",
    "#999933",
    "#332288",
]


@dataclass(frozen=True)
class Line:
    """A curve with its band, and the points that belong to it."""

    label: str
    grid: pd.Series
    mean: Floats
    lower: Floats
    upper: Floats
    x: pd.Series
    y: Floats


def plot_curves(
    lines: Sequence[Line], x: str, y: str, title: str, points: str, holds_others: bool, ax: Any
) -> Any:
    (panel,) = make_axes(ax)
    n_points, is_alone = sum(len(line.y) for line in lines), len(lines) == 1
    for number, line in enumerate(lines):
        colour = CHOSEN if is_alone else _LEVEL_COLOURS[number % len(_LEVEL_COLOURS)]
        label = plot_text(line.label) or (
            "fit, other regressors at typical values" if holds_others else "fit"
        )
        is_last, grid = number == len(lines) - 1, _plottable(line.grid)
        _points(
            panel,
            _plottable(line.x),
            line.y,
            n_points,
            OTHER if is_alone else colour,
            points if is_alone else None,
        )
        panel.plot(
            grid, line.mean, color=colour, label=" " * label.startswith("_") + label, zorder=3
        )
        band = "95% band, with the search counted" if is_last else None
        panel.fill_between(
            grid, line.lower, line.upper, color=colour, alpha=0.25, lw=0, label=band, zorder=2
        )
    panel.set(xlabel=wrapped(x), ylabel=wrapped(y), title=_title(title))
    panel.legend(
        title=None if is_alone or points == "data" else f"points: {points}", fontsize="small"
    )
    _tidy_dates(panel, lines[0].grid)
    return panel.figure


def plot_observed_against_fitted(
    y: Floats, fitted: Floats, response: str, title: str, points: str, ax: Any
) -> Any:
    (panel,) = make_axes(ax)
    _points(panel, fitted, y, len(y), OTHER, points)
    if np.isin(y, (0, 1)).all():
        tenths = np.array_split(np.argsort(fitted), min(10, len(y)))
        means = np.array([(fitted[rows].mean(), y[rows].mean()) for rows in tenths])
        panel.plot(*means.T, "o", color="black", label="means by tenth of the fitted values")
    panel.plot(
        [fitted.min(), fitted.max()],
        [fitted.min(), fitted.max()],
        color=CHOSEN,
        label="observed = fitted",
    )
    panel.set(xlabel="fitted value", ylabel=wrapped(response), title=_title(title))
    panel.legend()
    return panel.figure


def _title(formula: str) -> str:
    return wrapped(formula, 70) if len(formula) <= 200 else "The chosen model"


def _plottable(values: pd.Series) -> Any:
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.to_timestamp()
    return (values.dt.tz_localize(None) if values.dtype.kind == "M" else values).to_numpy()


def _tidy_dates(panel: Any, values: pd.Series) -> None:
    from matplotlib.dates import ConciseDateFormatter

    if _plottable(values).dtype.kind == "M":
        panel.xaxis.set_major_formatter(ConciseDateFormatter(panel.xaxis.get_major_locator()))


def _points(panel: Any, x: Any, y: Floats, count: int, colour: str, label: str | None) -> None:
    size, alpha = (20, 0.8) if count <= 500 else (7, 0.3) if count <= 5000 else (4, 0.15)
    panel.scatter(x, y, size, colour, alpha=alpha, lw=0, label=label)


def plot_shares(
    labels: Sequence[str],
    shares: Floats,
    is_chosen: Sequence[bool],
    heading: str,
    quantity: str,
    positions: Sequence[int] | None,
    ax: Any,
) -> Any:
    """Upright at `positions` if there are any, else one below the other."""
    texts, colours = (
        [wrapped(label, 46) for label in labels],
        [CHOSEN if flag else OTHER for flag in is_chosen],
    )
    (panel,) = make_axes(ax, size=(7.0, 4.4) if positions else (8.0, 1.4 + height_for(texts)))
    if positions:
        bars = panel.bar(positions, shares, color=colours)
        panel.set(xlabel=wrapped(heading), ylabel=quantity)
        panel.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    else:
        bars = panel.barh(range(len(labels)), shares, color=colours)
        panel.set_yticks(range(len(labels)), texts)
        panel.set(xlabel=quantity, ylim=(len(labels) - 0.4, -0.6))
    panel.set_title(f"{quantity.capitalize()} by {'candidate' if heading != 'term' else heading}")
    if np.any(is_chosen):
        panel.legend([bars[list(is_chosen).index(True)]], ["chosen on the data"])
    return panel.figure
