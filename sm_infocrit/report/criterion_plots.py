"""Criteria by candidate: lines for degrees, a heat map for a grid, and dots for models.

Each takes a selection's table, with the criterion that chose in `attrs`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..criteria.table import QUANTITIES
from ..linalg.arrays import Bools, Floats
from .plots import CHOSEN, OTHER, height_for, make_axes, plot_text, wrapped

MOST_DOTS = 30
_SCALE_LABELS = {"error": "mean squared error", "likelihood": "information criterion"}


def plot_lines(
    table: pd.DataFrame, names: Sequence[str], preferred: Mapping[str, int], ax: Any
) -> Any:
    """A panel for each scale that the criteria are on."""
    panels: dict[str, list[str]] = {}
    criterion = table.attrs["criterion"]
    chosen = preferred[criterion]
    for name in names:
        panels.setdefault(_SCALE_LABELS.get(QUANTITIES[name].scale, name), []).append(name)
    axes = make_axes(ax, len(panels), (7.0, 1.8 + 2.6 * len(panels)), side="bottom")
    for panel, (scale, members) in zip(axes, panels.items(), strict=True):
        for name in members:
            values = _finite(table[name])
            style = (
                {"marker": "." if len(table) <= 60 else ""}
                if QUANTITIES[name].is_criterion
                else {"color": "0.5", "ls": "--"}
            )
            (line,) = panel.plot(table.index, values, label=name, **style)
            if name == criterion and "std_error" in table:
                panel.errorbar(
                    table.index,
                    values,
                    table.std_error,
                    fmt="none",
                    color=line.get_color(),
                    lw=1,
                    capsize=2,
                )
                panel.axhline(
                    _threshold(table, name),
                    color=line.get_color(),
                    lw=0.8,
                    ls="--",
                    label="best + one standard error",
                )
            if name in preferred:
                panel.scatter(
                    table.index[preferred[name]],
                    values[preferred[name]],
                    90,
                    "none",
                    edgecolors=line.get_color(),
                )
        panel.axvline(
            table.index[chosen], color="0.2", lw=0.8, ls=":", label=f"chosen: {table.index[chosen]}"
        )
        label = scale.replace("squared error", "deviance") if "deviance" in table else scale
        panel.set(xlabel=plot_text(table.index.name), ylabel=label)
        panel.xaxis.get_major_locator().set_params(integer=True)
        if QUANTITIES[members[0]].scale == "error":
            _keep_minima_readable(panel, _finite(table[members]))
        panel.legend()
    axes[0].set_title("Criteria by candidate (each one's choice is circled)")
    return axes[0].figure


def _threshold(table: pd.DataFrame, name: str) -> float:
    return float((table[name] + table.std_error).iloc[np.nanargmin(table[name])])


def _keep_minima_readable(panel: Any, values: Floats) -> None:
    """Errors can span many powers of ten, while the choice is made near the bottom."""
    from matplotlib.ticker import LogFormatterSciNotation

    finite = values[np.isfinite(values)]
    if len(finite) and finite.min() > 0 and finite.max() > 5 * finite.min():
        highest_minimum = np.nanmax(np.fmin.reduce(values, axis=0))
        top = min(finite.max(), np.nanmax([10 * highest_minimum, *values[0]]))
        panel.set(yscale="log", ylim=(finite.min() / 1.15, top * 1.15))
        panel.yaxis.set_minor_formatter(LogFormatterSciNotation(minor_thresholds=(2, 0.5)))


def plot_grid(
    table: pd.DataFrame, names: Sequence[str], preferred: Mapping[str, int], ax: Any
) -> Any:
    axes = make_axes(ax, len(names), (1.4 + 5.2 * len(names), 4.4))
    from matplotlib.colors import PowerNorm

    rows, columns = table.index.levels
    for panel, name in zip(axes, names, strict=True):
        values = _finite(table[name]).reshape(len(rows), len(columns))
        colours = (
            {"cmap": "viridis"}
            if QUANTITIES[name].maximised
            else {"cmap": "viridis_r", "norm": PowerNorm(0.5)}
        )
        panel.figure.colorbar(
            panel.imshow(values, origin="lower", aspect="auto", **colours), ax=panel, label=name
        )
        for axis, level in ((panel.xaxis, columns), (panel.yaxis, rows)):
            step = -(-len(level) // 15)
            axis.set_ticks(range(0, len(level), step), [str(value) for value in level[::step]])
            axis.set_label_text(plot_text(level.name))
        panel.set_title(name)
        if name in preferred:
            row, column = divmod(preferred[name], len(columns))
            panel.scatter(column, row, 220, CHOSEN, marker="*", edgecolors="black")
            panel.set_title(
                plot_text(
                    f"{name} prefers {rows.name} = {rows[row]}, {columns.name} = {columns[column]}"
                )
            )
    return axes[0].figure


def ranking(table: pd.DataFrame, criterion: str, chosen: int) -> list[int]:
    order = np.argsort(
        QUANTITIES[criterion].loss(table[criterion].to_numpy()), kind="stable"
    ).tolist()
    return [chosen, *(position for position in order if position != chosen)][:MOST_DOTS]


def plot_dots(
    table: pd.DataFrame,
    labels: Sequence[str],
    names: Sequence[str],
    preferred: Mapping[str, int],
    order: list[int],
    ax: Any,
) -> Any:
    texts = [wrapped(labels[position]) for position in order]
    axes = make_axes(ax, len(names), (3.6 + 3.4 * len(names), 1.5 + height_for(texts)))
    for panel, name in zip(axes, names, strict=True):
        _dots(panel, table, name, preferred, order)
    axes[0].set_yticks(range(len(order)), texts)
    axes[0].set_title(_ranked_title(order, table), loc="left")
    return axes[0].figure


def plot_terms(
    table: pd.DataFrame,
    labels: Sequence[str],
    terms: Sequence[str],
    holds: Bools,
    names: Sequence[str],
    preferred: Mapping[str, int],
    order: list[int],
    title: str,
    ax: Any,
) -> Any:
    """Which terms each listed model holds, beside its criteria."""
    width = max(2.4, min(0.26 * len(terms), 24.0))
    texts, heads = (
        [wrapped(labels[position], 44) for position in order],
        [wrapped(term, 40) for term in terms],
    )
    left, below = (
        0.08 * max((len(line) for text in part for line in text.split("\n")), default=0)
        for part in (texts, heads)
    )
    axes = make_axes(
        ax, 1 + len(names), (0.6 + left + width + 3 * len(names), 1.2 + below + height_for(texts))
    )
    if ax is None:
        axes[0].get_gridspec().set_width_ratios([width, *[3] * len(names)])
    grid, shown = axes[0], holds[order]
    rows, columns = np.nonzero(shown)
    chosen = order.index(next(iter(preferred.values())))
    grid.scatter(
        columns, rows, 70, np.where(rows == chosen, CHOSEN, OTHER).tolist(), marker="s", zorder=2
    )
    grid.set_xticks(range(len(terms)), heads, rotation=90)
    grid.set_yticks(range(len(order)), texts)
    grid.set(xlim=(-0.6, max(len(terms), 1) - 0.4), ylim=(len(order) - 0.5, -0.5))
    grid.set_title(title, loc="left")
    grid.grid(color="0.92")
    grid.set_axisbelow(True)
    for panel, name in zip(axes[1:], names, strict=True):
        _dots(panel, table, name, preferred, order)
    return grid.figure


def _dots(
    panel: Any, table: pd.DataFrame, name: str, preferred: Mapping[str, int], order: list[int]
) -> None:
    values = table[name].to_numpy(float)[order]
    colours = [CHOSEN if position == preferred.get(name) else OTHER for position in order]
    panel.scatter(_finite(values), range(len(order)), 45, colours, zorder=3)
    if "std_error" in table and name == table.attrs["criterion"]:
        panel.errorbar(
            _finite(values),
            range(len(order)),
            xerr=table.std_error.iloc[order],
            fmt="none",
            ecolor=colours,
            lw=1,
        )
        panel.axvline(_threshold(table, name), color="0.3", lw=0.8, ls="--")
    for row in np.flatnonzero(~np.isfinite(values)):
        text = "undefined" if np.isnan(values[row]) else "exact fit"
        panel.text(
            0.02, row, text, transform=panel.get_yaxis_transform(), va="center", color=colours[row]
        )
    direction = " (higher is better)" if QUANTITIES[name].maximised else " (lower is better)"
    panel.set(
        xlabel=name + direction * QUANTITIES[name].is_criterion, ylim=(len(order) - 0.5, -0.5)
    )
    panel.set_yticks(range(len(order)), [""] * len(order))
    panel.locator_params(axis="x", nbins=4)
    panel.ticklabel_format(axis="x", useOffset=False, scilimits=(-3, 7))
    panel.grid(axis="y", color="0.92")


def _ranked_title(order: list[int], table: pd.DataFrame) -> str:
    return (
        "Models, best first"
        if len(order) == len(table)
        else f"The best {len(order)} of {len(table):,} models"
    )


def _finite(values: Any) -> Floats:
    values = np.asarray(values, dtype=float)
    return np.where(np.isfinite(values), values, np.nan)
