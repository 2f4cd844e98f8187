"""Estimates with their intervals: along a variable, by period, or in a list."""

import re
from typing import Any

import numpy as np
import pandas as pd

from .axes import OTHER, height_for, make_axes, wrapped
from .escaping import plot_text
from .tables import label_texts

# With fewer points than this, a band between them would suggest a curve that was not computed.
_FEWEST_FOR_A_BAND = 8
_NUMBERED_LEVEL = re.compile(r"(.*)\[(?:T\.)?(-?\d+(?:\.\d+)?)\](.*)")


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
