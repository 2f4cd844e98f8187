"""Criteria by candidate: lines for degrees, a heat map for a grid, and dots for models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..criteria.table import QUANTITIES
from ..linalg.arrays import Floats
from .plots import CHOSEN, OTHER, height_for, make_axes, plot_text, wrapped

MOST_DOTS = 30  # rows of a plot, so that it fits a page
_MOST_MARKERS = 60  # along a line
_MOST_TICKS = 15
_LOG_SCALE_RATIO = 5  # of the largest error to the least, past which the minima look flat
_MOST_ABOVE_MINIMA = 10  # errors this many times the minima are no rivals, and may leave the plot
_INCHES_A_CHARACTER = 0.08
_INCHES_A_TERM = 0.28
_INCHES_FOR_DOTS = 3.0


@dataclass(frozen=True)
class CriterionPlot:
    """Some columns of a selection's table. Each method draws them and returns the figure."""

    table: pd.DataFrame
    names: Sequence[str]  # of the columns to draw
    criterion: str  # the one that chose
    preferred: Mapping[str, int]  # by criterion, the position of its choice

    def lines(self, ax: Any) -> Any:
        """Along one size, with a panel for each scale that the criteria are on."""
        by_scale: dict[str, list[str]] = {}
        for name in self.names:
            by_scale.setdefault(self._scale_label(name), []).append(name)
        axes = make_axes(ax, len(by_scale), (7.0, 1.8 + 2.6 * len(by_scale)), side="bottom")
        chosen = self.table.index[self.preferred[self.criterion]]
        for panel, (scale, names) in zip(axes, by_scale.items(), strict=True):
            for name in names:
                self._draw_line(panel, name)
            panel.axvline(chosen, color="0.2", lw=0.8, ls=":", label=f"chosen: {chosen}")
            if "passed_over" in self.table:
                wild = self.table.index[self.table.passed_over == 1]
                panel.axvspan(wild[0] - 0.5, wild[-1] + 0.5, color="0.93", label="passed over")
            panel.set(xlabel=plot_text(self.table.index.name), ylabel=scale)
            panel.locator_params(axis="x", integer=True)
            if QUANTITIES[names[0]].scale == "error":
                _keep_minima_readable(panel, _finite(self.table[names]))
            panel.legend()
        axes[0].set_title("Criteria by candidate (each one's choice is circled)")
        return axes[0].figure

    def heat_maps(self, ax: Any) -> Any:
        """Over two sizes, with a panel for each criterion."""
        axes = make_axes(ax, len(self.names), (1.4 + 5.2 * len(self.names), 4.4))
        for panel, name in zip(axes, self.names, strict=True):
            self._draw_heat_map(panel, name)
        return axes[0].figure

    def dots(self, labels: Sequence[str], shown: list[int], ax: Any) -> Any:
        """A row for each of the candidates at the positions `shown`."""
        texts = [wrapped(labels[position]) for position in shown]
        axes = make_axes(
            ax, len(self.names), (3.6 + 3.4 * len(self.names), 1.5 + height_for(texts))
        )
        for panel, name in zip(axes, self.names, strict=True):
            self._draw_dots(panel, name, shown)
        axes[0].set_yticks(range(len(shown)), texts)
        title = "Models, best first"
        if len(shown) < len(self.table):
            title = f"The best {len(shown)} of {len(self.table):,} models"
        axes[0].set_title(title, loc="left")
        return axes[0].figure

    def terms_and_dots(
        self, labels: Sequence[str], shown: list[int], marks: pd.DataFrame, title: str, ax: Any
    ) -> Any:
        """As `dots`, beside a square for each term of each model.

        `marks` has a row for each model shown and a column for each term. It holds the text to
        write in the square, and is missing where the model lacks the term.
        """
        texts = [wrapped(labels[position], 44) for position in shown]
        terms = [wrapped(term) for term in marks.columns]
        widths = [float(np.clip(_INCHES_A_TERM * len(terms), 2.4, 24.0))]
        widths += [_INCHES_FOR_DOTS] * len(self.names)
        size = (0.6 + _length_of(texts) + sum(widths), 1.2 + _length_of(terms) + height_for(texts))
        grid, *panels = make_axes(ax, len(widths), size)
        grid.get_gridspec().set_width_ratios(widths)

        rows, columns = np.nonzero(marks.notna().to_numpy())
        colours = np.where(rows == shown.index(self.preferred[self.criterion]), CHOSEN, OTHER)
        grid.scatter(columns, rows, 130, colours.tolist(), marker="s", zorder=2)
        for row, column in zip(rows, columns, strict=True):
            text = marks.iloc[row, column]
            if text:
                grid.text(
                    column, row, text, color="white", size=8, ha="center", va="center_baseline"
                )
        grid.set_xticks(range(len(terms)), terms, rotation=90)
        grid.set_yticks(range(len(shown)), texts)
        grid.set(xlim=(-0.6, max(len(terms), 1) - 0.4), ylim=(len(shown) - 0.5, -0.5))
        grid.set_title(title, loc="left")
        grid.grid(color="0.92")
        grid.set_axisbelow(True)
        for panel, name in zip(panels, self.names, strict=True):
            self._draw_dots(panel, name, shown)
        return grid.figure

    def _scale_label(self, name: str) -> str:
        scale = QUANTITIES[name].scale
        if scale == "likelihood":
            return "information criterion"
        if scale != "error":
            return name
        if "deviance" in self.table:
            return "mean deviance"
        return "mean squared error"

    def _has_error_bars(self, name: str) -> bool:
        return name == self.criterion and "std_error" in self.table

    def _one_se_limit(self) -> float:
        values = self.table[self.criterion]
        return float((values + self.table.std_error).iloc[np.nanargmin(values)])

    def _draw_line(self, panel: Any, name: str) -> None:
        sizes = self.table.index
        values = _finite(self.table[name])
        (line,) = panel.plot(sizes, values, label=name)
        if not QUANTITIES[name].is_criterion:
            line.set(color="0.5", linestyle="--")
        elif len(values) <= _MOST_MARKERS:
            line.set(marker=".")
        colour = line.get_color()
        if self._has_error_bars(name):
            errors = self.table.std_error
            panel.errorbar(sizes, values, errors, fmt="none", color=colour, lw=1, capsize=2)
            label = "best + one standard error"
            panel.axhline(self._one_se_limit(), color=colour, lw=0.8, ls="--", label=label)
        if name in self.preferred:
            position = self.preferred[name]
            panel.scatter(sizes[position], values[position], 90, "none", edgecolors=colour)

    def _draw_heat_map(self, panel: Any, name: str) -> None:
        from matplotlib.colors import PowerNorm

        rows, columns = self.table.index.levels
        values = _finite(self.table[name]).reshape(len(rows), len(columns))
        colours = {
            "cmap": "viridis_r",
            "norm": PowerNorm(0.5),
        }  # most shades go to the least values
        if QUANTITIES[name].maximised:
            colours = {"cmap": "viridis"}
        image = panel.imshow(values, origin="lower", aspect="auto", **colours)
        panel.figure.colorbar(image, ax=panel, label=name)
        for axis, sizes in ((panel.xaxis, columns), (panel.yaxis, rows)):
            step = int(np.ceil(len(sizes) / _MOST_TICKS))
            axis.set_ticks(range(0, len(sizes), step), [str(size) for size in sizes[::step]])
            axis.set_label_text(plot_text(sizes.name))
        title = name
        if name in self.preferred:
            row, column = divmod(self.preferred[name], len(columns))
            panel.scatter(column, row, 220, CHOSEN, marker="*", edgecolors="black")
            title += f" prefers {rows.name} = {rows[row]}, {columns.name} = {columns[column]}"
        panel.set_title(plot_text(title))

    def _draw_dots(self, panel: Any, name: str, shown: list[int]) -> None:
        rows = range(len(shown))
        values = self.table[name].to_numpy(float)[shown]
        colours = np.where(np.equal(shown, self.preferred.get(name, -1)), CHOSEN, OTHER).tolist()
        panel.scatter(_finite(values), rows, 45, colours, zorder=3)
        if self._has_error_bars(name):
            errors = self.table.std_error.iloc[shown]
            panel.errorbar(_finite(values), rows, xerr=errors, fmt="none", ecolor=colours, lw=1)
            panel.axvline(self._one_se_limit(), color="0.3", lw=0.8, ls="--")
        from_left = panel.get_yaxis_transform()
        for text, flags in (("undefined", np.isnan(values)), ("exact fit", np.isinf(values))):
            for row in np.flatnonzero(flags):
                panel.text(0.02, row, text, transform=from_left, va="center", color=colours[row])

        label = name
        if QUANTITIES[name].maximised:
            label += " (higher is better)"
        elif QUANTITIES[name].is_criterion:
            label += " (lower is better)"
        panel.set(xlabel=label, ylim=(len(shown) - 0.5, -0.5))
        panel.set_yticks(rows, [""] * len(shown))
        panel.locator_params(axis="x", nbins=4)
        panel.ticklabel_format(axis="x", useOffset=False, scilimits=(-3, 7))
        panel.grid(axis="y", color="0.92")


def _keep_minima_readable(panel: Any, errors: Floats) -> None:
    """Errors can span many powers of ten, while the choice is made near the bottom."""
    from matplotlib.ticker import LogFormatterSciNotation

    finite = errors[np.isfinite(errors)]
    if not len(finite) or not 0 < _LOG_SCALE_RATIO * finite.min() < finite.max():
        return
    highest_minimum = np.nanmax(np.fmin.reduce(errors, axis=0))
    # The smallest model stays in view, to show what the search gained.
    top = min(finite.max(), np.nanmax([_MOST_ABOVE_MINIMA * highest_minimum, *errors[0]]))
    margin = 1.15
    panel.set(yscale="log", ylim=(finite.min() / margin, top * margin))
    panel.yaxis.set_minor_formatter(LogFormatterSciNotation(minor_thresholds=(2, 0.5)))


def _length_of(labels: Sequence[str]) -> float:
    """The length of the longest line, in inches."""
    lines = "\n".join(labels).split("\n")
    return _INCHES_A_CHARACTER * max(map(len, lines))


def _finite(values: Any) -> Floats:
    """The values with NaN for infinities, which matplotlib then leaves out."""
    values = np.asarray(values, dtype=float)
    return np.where(np.isfinite(values), values, np.nan)
