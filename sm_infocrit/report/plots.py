"""Plots of curves, shares and effects. matplotlib is imported on use."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..linalg.arrays import Floats
from .summary import label_texts, lines_of, one_line, plot_text

CHOSEN, OTHER = "#d55e00", "#0072b2"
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
# With fewer points than this, a band between them would suggest a curve that was not computed.
_FEWEST_FOR_A_BAND = 8
_NUMBERED_LEVEL = re.compile(r"(.*)\[(?:T\.)?(-?\d+(?:\.\d+)?)\](.*)")


def make_axes(
    ax: Any, count: int = 1, size: tuple[float, float] = (7.0, 4.4), side: str = "right"
) -> list[Any]:
    """`count` axes in a row or a column: in a new figure, or sharing the space of `ax`."""
    try:
        import matplotlib.pyplot as plt
        from mpl_toolkits.axes_grid1 import make_axes_locatable
    except ImportError as error:
        raise ImportError(
            'Plots need matplotlib. Install the extra: pip install ".[plot]" in the checkout.'
        ) from error
    if ax is None:
        shape = (1, count) if side == "right" else (count, 1)
        return list(
            plt.subplots(*shape, figsize=size, layout="constrained", squeeze=False)[1].ravel()
        )
    if count == 1:
        return [ax]
    divider = make_axes_locatable(ax)
    return [ax, *(divider.append_axes(side, "100%", pad=0.5) for _ in range(count - 1))]


def wrapped(text: object, width: int = 40) -> str:
    """Whole, on as many lines as it takes."""
    return "\n".join(map(plot_text, lines_of(one_line(text), width)))


def height_for(labels: Sequence[str]) -> float:
    """In inches, for evenly spaced rows with these labels."""
    return min(len(labels) * (0.12 + 0.17 * max(label.count("\n") + 1 for label in labels)), 40.0)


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


def plot_estimates(table: pd.DataFrame, quantity: str, ax: Any) -> Any:
    """`table` has coef, ci_lower and ci_upper, and `quantity` says what they are."""
    index = table.index
    last = index.get_level_values(-1)
    if isinstance(last, pd.PeriodIndex):
        last = last.to_timestamp()
    periods = _periods(index)
    if last.dtype.kind in "iufM":
        (ax,) = make_axes(ax)
        _plot_along(table, last, ax)
    elif periods is not None:
        (ax,) = make_axes(ax)
        _plot_points(table, periods, ax, color=OTHER)
        ax.set_xlabel(wrapped(periods.name, 70))
    else:
        return _plot_list(table, quantity, ax)
    ax.axhline(0, color="grey", linewidth=0.8, zorder=0)
    ax.set_ylabel(wrapped(quantity, 50))
    return ax.figure


def _periods(index: pd.Index) -> pd.Index | None:
    """The levels, if the estimates are those of one term and the levels are numbers."""
    parts = []
    for label in label_texts(index):
        match = _NUMBERED_LEVEL.fullmatch(label)
        if match is None:
            return None
        parts.append(match.groups())
    terms = {before + after for before, _, after in parts}
    if len(terms) > 1 or len(parts) == 1:
        return None
    return pd.Index([float(level) for _, level, _ in parts], name=terms.pop())


def _plot_along(table: pd.DataFrame, positions: pd.Index, ax: Any) -> None:
    """A curve for each value of the index's earlier levels."""
    curves = np.full(len(table), "")
    if table.index.nlevels > 1:
        curves = np.array(label_texts(table.index.droplevel(-1)))
    handles = {}
    for curve in dict.fromkeys(curves):
        rows = np.flatnonzero(curves == curve)
        rows = rows[positions[rows].argsort()]
        own = table.iloc[rows]
        if len(rows) < _FEWEST_FOR_A_BAND:
            handles[curve] = _plot_points(own, positions[rows], ax)
        else:
            (line,) = ax.plot(positions[rows], own.coef)
            color = line.get_color()
            ax.fill_between(
                positions[rows], own.ci_lower, own.ci_upper, color=color, alpha=0.2, lw=0
            )
            handles[curve] = line
    if len(handles) > 1:
        title = ", ".join(map(str, table.index.names[:-1]))
        ax.legend(list(handles.values()), list(map(plot_text, handles)), title=plot_text(title))
    ax.set_xlabel(plot_text(positions.name))


def _plot_points(table: pd.DataFrame, positions: pd.Index, ax: Any, **style: Any) -> Any:
    if positions.dtype.kind != "M" and (positions % 1 == 0).all():
        ax.locator_params(axis="x", integer=True)
    return ax.errorbar(positions, table.coef, yerr=_half_widths(table), fmt="o", capsize=3, **style)


def _plot_list(table: pd.DataFrame, quantity: str, ax: Any) -> Any:
    labels = [wrapped(label) for label in label_texts(table.index)]
    (ax,) = make_axes(ax, size=(7.0, 1.2 + height_for(labels)))
    rows = np.arange(len(table))
    ax.errorbar(table.coef, rows, xerr=_half_widths(table), fmt="o", capsize=3, color=OTHER)
    ax.axvline(0, color="grey", linewidth=0.8, zorder=0)
    ax.set_yticks(rows, labels)
    ax.set_ylim(len(table) - 0.5, -0.5)
    ax.set_xlabel(wrapped(quantity, 70))
    return ax.figure


def _half_widths(table: pd.DataFrame) -> Any:
    return (table.ci_upper - table.coef).to_numpy()
