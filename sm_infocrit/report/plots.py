"""What all plots share, and the plots of shares and of estimates. matplotlib is imported on use."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..linalg.arrays import Floats, Ints
from .summary import label_texts, lines_of, one_line

# Okabe and Ito's colours, then three of Tol's: colour-blind readers can tell them apart.
CHOSEN = "#d55e00"
OTHER = "#0072b2"
LEVEL_COLOURS = [OTHER, CHOSEN, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]
LEVEL_COLOURS += ["#882255", "#999933", "#332288", "#888888", "#661100"]

SIZE = (7.0, 4.4)  # of a figure with one panel, in inches
_PANEL_SIZE = (3.0, 2.5)  # of each of many
_MOST_PANELS_ACROSS = 4
_TALLEST_FIGURE = 40.0  # inches
_LONGEST_TITLE = 200  # characters, or three lines

_CHARACTERS_ACROSS = 85  # of small type, in a figure with one panel
_MOST_TIMES = 600  # a line through more is a solid block
_TIMES_WHEN_BINNED = 200
_WIDEST_INTERVAL = 3  # times the median one; an axis does not follow an interval further
MOST_POINTS = 5000  # more hide each other, and the curve
_MOST_BINS = 50
_RANGE_FOR_LOG_AXIS = 10  # of ratios; a narrower axis would have no ticks
_FEWEST_BAR_PLACES = 4  # so that a single bar does not fill its panel
# With fewer points than this, a band between them would suggest a curve that was not computed.
_FEWEST_FOR_A_BAND = 8
_NUMBERED_LEVEL = re.compile(r"(.*)\[(?:T\.)?(-?\d+(?:\.\d+)?)\](.*)")
_CODED = re.compile(r"C\((\w+)(?:, \w+(?:\([^()]*\))?)?\)")  # as in C(year, Treatment(2005))
_BASE_LEVEL = re.compile(r"Treatment\((?:reference ?= ?)?(-?\d+(?:\.\d+)?)\)")


# Axes and text


def make_axes(
    ax: Any, count: int = 1, size: tuple[float, float] = SIZE, side: str = "right"
) -> list[Any]:
    """`count` axes in a row, or in a column if `side` is "bottom".

    They fill a new figure of `size` inches, or share the space of `ax`, which becomes the first.
    """
    if side == "right":
        return _axes_in_grid(ax, count, count, size)
    return _axes_in_grid(ax, count, 1, size)


def make_panels(ax: Any, count: int) -> list[Any]:
    """As `make_axes`, but in as many rows as keep each panel readable."""
    if count == 1:
        return make_axes(ax)
    n_across = min(int(np.ceil(np.sqrt(count))), _MOST_PANELS_ACROSS) if count > 3 else count
    n_down = int(np.ceil(count / n_across))
    width, height = _PANEL_SIZE
    size = (max(width * n_across, SIZE[0]) + 0.6, height * n_down + 1.2)  # with room for the text
    return _axes_in_grid(ax, count, n_across, size)


def _axes_in_grid(ax: Any, count: int, n_across: int, size: tuple[float, float]) -> list[Any]:
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError(
            'Plots need matplotlib. Install the extra: pip install ".[plot]" in the checkout.'
        ) from error
    shape = (int(np.ceil(count / n_across)), n_across)
    if ax is None:
        figure = plt.figure(figsize=size, layout="constrained")
        grid = figure.add_gridspec(*shape)
        return [figure.add_subplot(grid[position]) for position in range(count)]
    if count == 1:
        return [ax]

    gaps = {}
    if ax.figure.get_layout_engine() is None:  # nothing else will make room for the labels
        gaps = {"wspace": 0.3, "hspace": 0.5}
    if ax.get_subplotspec() is None:  # it was placed by hand
        box = ax.get_position()
        edges = {"left": box.x0, "right": box.x1, "bottom": box.y0, "top": box.y1}
        grid = ax.figure.add_gridspec(*shape, **edges, **gaps)
    else:
        grid = ax.get_subplotspec().subgridspec(*shape, **gaps)
    ax.set_subplotspec(grid[0])
    return [ax, *(ax.figure.add_subplot(grid[position]) for position in range(1, count))]


def plot_text(text: object) -> str:
    """Text that matplotlib draws as it is, and not as mathematics."""
    return one_line(text).replace("$", r"\$")


def wrapped(text: object, width: int = 40) -> str:
    """`plot_text`, on as many lines as it takes."""
    return "\n".join(map(plot_text, lines_of(one_line(text), width)))


def model_title(formula: str) -> str:
    return "The chosen model" if len(formula) > _LONGEST_TITLE else wrapped(formula, 70)


def height_for(labels: Sequence[str]) -> float:
    """The height in inches of evenly spaced rows with these labels."""
    n_lines = max(label.count("\n") + 1 for label in labels)
    return min(len(labels) * (0.12 + 0.17 * n_lines), _TALLEST_FIGURE)


def plottable(values: Any) -> Any:
    """Numbers, dates or periods as an array that matplotlib can place."""
    values = pd.Series(values)
    if isinstance(values.dtype, pd.PeriodDtype):
        return values.dt.to_timestamp().to_numpy()
    if values.dtype.kind == "M":
        return values.dt.tz_localize(None).to_numpy()
    if values.dtype.kind == "m":
        return (values / pd.Timedelta(days=1)).to_numpy(float)
    return values.to_numpy(float)


def label_x_axis(panel: Any, name: object, values: Any) -> None:
    """Name the axis, and give it ticks that suit some `plottable` values."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    panel.set_xlabel(wrapped(name))
    if values.dtype.kind == "M":
        locator = AutoDateLocator(minticks=3, maxticks=7)
        panel.xaxis.set_major_locator(locator)
        panel.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    elif (values % 1 == 0).all():
        panel.locator_params(axis="x", integer=True)


def label_levels(panel: Any, levels: Sequence[str]) -> None:
    """Name the positions 0, 1 and so on along the x axis."""
    texts = [wrapped(level, 14) for level in levels]
    style: dict[str, Any] = {}
    if len(texts) * max(map(len, "\n".join(texts).split("\n"))) > _CHARACTERS_ACROSS:
        style = {"rotation": 60, "ha": "right", "rotation_mode": "anchor", "size": "small"}
    panel.set_xticks(range(len(texts)), texts, **style)
    panel.set_xlim(-0.6, len(texts) - 0.4)


def add_legend(
    panel: Any, entries: Mapping[str, Any], is_below: bool = True, **options: Any
) -> None:
    """Below the axes it covers no points, but needs a figure whose layout makes room for it."""
    if panel.get_legend():
        panel.get_legend().remove()
    if is_below:
        fits_a_line = sum(map(len, entries)) < 0.8 * _CHARACTERS_ACROSS
        n_across = 4 if fits_a_line else max(_CHARACTERS_ACROSS // max(map(len, entries)), 1)
        options |= {"loc": "outside lower center", "ncols": min(n_across, 4), "frameon": False}
    owner = panel.figure if is_below else panel
    owner.legend(list(entries.values()), list(entries), fontsize="small", **options)


# Points


def draw_points(panel: Any, x: Any, y: Floats, colour: str, label: str | None = None) -> None:
    """Smaller and fainter the more there are."""
    size = np.interp(np.log10(max(len(y), 1)), [2, 3, 4], [20, 9, 4])
    opacity = np.interp(np.log10(max(len(y), 1)), [2, 3, 4], [0.8, 0.35, 0.15])
    panel.scatter(x, y, size, colour, alpha=opacity, lw=0, label=label)


def is_binary(response: Floats) -> bool:
    return bool(np.isin(response, (0, 1)).all())


def needs_bins(response: Floats) -> bool:
    """Whether single points would say little: they are all 0 or 1, or a great many."""
    return len(response) > MOST_POINTS or is_binary(response)


@dataclass(frozen=True)
class Bins:
    """Rows in groups of about equal size along some variable. Equal values stay together."""

    codes: Ints  # each row's bin, from 0
    weights: Floats
    middles: Ints  # the row with the median value in each bin

    @classmethod
    def along(cls, x: Any, weights: Floats | None = None, count: int | None = None) -> "Bins":
        """By default the bins grow in number and in size alike, from ten for 200 rows."""
        if count is None:
            count = int(np.clip(np.sqrt(len(x) / 2), 2, _MOST_BINS))
        if weights is None:
            weights = np.ones(len(x))
        order = np.argsort(x, kind="stable")
        n_below = np.empty(len(x), dtype=np.int64)
        n_below[order] = np.searchsorted(x[order], x[order])
        _, codes, sizes = np.unique(
            n_below * count // len(x), return_inverse=True, return_counts=True
        )
        return cls(codes, weights, order[np.cumsum(sizes) - sizes // 2 - 1])

    def means(self, values: Any) -> Any:
        """The weighted mean of numbers or dates in each bin."""
        if values.dtype.kind == "M":
            steps = (values - values[0]).astype(np.int64)
            return values[0] + self.means(steps).astype(np.int64)
        totals = np.bincount(self.codes, self.weights * values)
        return totals / np.bincount(self.codes, self.weights)


def draw_observed_against_fitted(
    panel: Any, observed: Floats, fitted: Floats, weights: Floats, name: str = "fitted"
) -> None:
    """Draw the points and the diagonal. For a binary response this is a calibration plot."""
    label = "data"
    if needs_bins(observed):
        bins = Bins.along(fitted, weights)
        fitted = bins.means(fitted)
        observed = bins.means(observed)
        label = "binned means"
    draw_points(panel, fitted, observed, OTHER, label)
    ends = [fitted.min(), fitted.max()]
    panel.plot(ends, ends, color=CHOSEN, label=f"observed = {name}")


def draw_in_time(
    panel: Any,
    times: Any,
    observed: Floats,
    means: Floats,
    label: str,
    weights: Floats,
    season: int | None,
) -> bool:
    """A series in time order, as points, with a line through its means. Whether they were binned.

    A bin holds whole seasons, so that a weekly pattern does not show as a slower one.
    """
    length = 1
    if len(times) > _MOST_TIMES:
        length = len(times) // _TIMES_WHEN_BINNED
        if season and season <= 4 * length:
            length = season * max(round(length / season), 1)
    if is_binary(observed):
        length = max(length, int(np.sqrt(2 * len(times))))
    codes = np.minimum(np.arange(len(times)) // length, len(times) // length - 1)
    bins = Bins(codes, weights, codes)
    suffix = f", means of {length} times" if length > 1 else ""
    draw_points(panel, bins.means(times), bins.means(observed), OTHER, f"observed{suffix}")
    panel.plot(bins.means(times), bins.means(means), color=CHOSEN, lw=1.2, label=label + suffix)
    return length > 1


# Shares


def plot_shares(
    labels: Sequence[str],
    shares: Floats,
    is_chosen: Sequence[bool],
    heading: str,
    quantity: str,
    positions: Sequence[int] | None,
    ax: Any,
) -> Any:
    """Bars: upright at `positions` if there are any, else one below the other."""
    colours = np.where(is_chosen, CHOSEN, OTHER).tolist()
    if positions:
        (panel,) = make_axes(ax)
        bars = panel.bar(positions, shares, color=colours)
        panel.set(xlabel=wrapped(heading), ylabel=quantity)
        panel.locator_params(axis="x", integer=True, min_n_ticks=1)
    else:
        texts = [wrapped(label, 46) for label in labels]
        (panel,) = make_axes(ax, size=(8.0, 1.4 + height_for(texts)))
        bars = panel.barh(range(len(labels)), shares, color=colours)
        panel.set_yticks(range(len(labels)), texts)
        panel.set(xlabel=quantity, ylim=(max(len(labels), _FEWEST_BAR_PLACES) - 0.4, -0.6))

    unit = heading if heading in ("term", "variable") else "candidate"
    panel.set_title(f"{quantity.capitalize()} by {unit}")
    if np.any(is_chosen):
        panel.legend([bars[list(is_chosen).index(True)]], ["chosen on the data"])
    return panel.figure


# Estimates


def plot_estimates(table: pd.DataFrame, quantity: str, ax: Any, null: float = 0) -> Any:
    """Estimates with their intervals, along their labels if those are numbers or dates.

    `table` has coef, ci_lower and ci_upper, and `quantity` says what they are. A line marks
    `null`, the value of no effect.
    """
    levels = [table.index.get_level_values(j) for j in range(table.index.nlevels)]
    axes = [
        j
        for j, level in enumerate(levels)
        if level.dtype.kind in "iufM" or isinstance(level, pd.PeriodIndex)
    ]
    periods = _numbered_levels(table.index)
    if axes:
        along = max(reversed(axes), key=lambda j: levels[j].nunique())
        (panel,) = make_axes(ax)
        _draw_along(panel, table, along, is_own_figure=ax is None)
        label_x_axis(panel, levels[along].name, plottable(levels[along]))
    elif periods is not None:
        (panel,) = make_axes(ax)
        _draw_error_bars(panel, table, periods.to_numpy(), OTHER)
        base = _BASE_LEVEL.search(periods.name)
        if base:  # the period that an event study compares the others with
            panel.scatter(float(base.group(1)), null, color="white", edgecolors=OTHER, zorder=3)
        label_x_axis(panel, _CODED.sub(r"\1", periods.name), periods.to_numpy())
    else:
        return _plot_listed(table, quantity, ax, null)
    panel.axhline(null, color="grey", linewidth=0.8, zorder=0)
    panel.set_ylabel(wrapped(quantity, 50))
    reach = _WIDEST_INTERVAL * np.nanmedian(_arms(table))
    if np.nanmax(_arms(table)) > reach > 0:
        low, high = panel.get_ylim()
        panel.set_ylim(
            max(low, min(table.coef.min(), null) - reach),
            min(high, max(table.coef.max(), null) + reach),
        )
    return panel.figure


def _numbered_levels(index: pd.Index) -> pd.Index | None:
    """The levels, if the estimates are those of one term and its levels are numbers."""
    terms = set()
    levels = []
    for label in label_texts(index):
        match = _NUMBERED_LEVEL.fullmatch(label)
        if match is None:
            return None
        before, level, after = match.groups()
        terms.add(before + after)
        levels.append(float(level))
    return None if len(terms) > 1 or len(levels) == 1 else pd.Index(levels, name=terms.pop())


def _draw_along(panel: Any, table: pd.DataFrame, along: int, is_own_figure: bool) -> None:
    """Along one level of the index, with a curve for each value of the others."""
    positions = plottable(table.index.get_level_values(along))
    others = (
        table.index.droplevel(along) if table.index.nlevels > 1 else pd.Index([""] * len(table))
    )
    curves = np.array(list(map(plot_text, label_texts(others))))
    handles = {}
    for number, curve in enumerate(dict.fromkeys(curves)):
        colour = LEVEL_COLOURS[number % len(LEVEL_COLOURS)]
        rows = np.flatnonzero(curves == curve)
        rows = rows[positions[rows].argsort()]
        curve_rows = table.iloc[rows]
        x = positions[rows]
        if len(rows) < _FEWEST_FOR_A_BAND:
            handles[curve] = _draw_error_bars(panel, curve_rows, x, colour)
        else:
            (handles[curve],) = panel.plot(x, curve_rows.coef, color=colour)
            panel.fill_between(
                x, curve_rows.ci_lower, curve_rows.ci_upper, color=colour, alpha=0.2, lw=0
            )
    if len(handles) > 1:
        add_legend(
            panel, handles, is_own_figure, title=plot_text(", ".join(map(str, others.names)))
        )


def _draw_error_bars(panel: Any, table: pd.DataFrame, positions: Any, colour: str) -> Any:
    return panel.errorbar(positions, table.coef, _arms(table), fmt="o", capsize=3, color=colour)


def _plot_listed(table: pd.DataFrame, quantity: str, ax: Any, null: float) -> Any:
    labels = [wrapped(label) for label in label_texts(table.index)]
    (panel,) = make_axes(ax, size=(7.0, 1.2 + height_for(labels)))
    rows = np.arange(len(table))
    panel.errorbar(table.coef, rows, xerr=_arms(table), fmt="o", capsize=3, color=OTHER)
    panel.axvline(null, color="grey", linewidth=0.8, zorder=0)
    if null == 1 and table.ci_upper.max() > _RANGE_FOR_LOG_AXIS * table.ci_lower.min():  # ratios
        panel.set_xscale("log")
        panel.xaxis.set_major_formatter("{x:g}")
    panel.set_yticks(rows, labels)
    panel.set_ylim(len(table) - 0.5, -0.5)
    panel.set_xlabel(wrapped(quantity, 70))
    return panel.figure


def _arms(table: pd.DataFrame) -> Floats:
    """The distances from each estimate down and up to its limits, which differ for a ratio."""
    return np.array([table.coef - table.ci_lower, table.ci_upper - table.coef])
