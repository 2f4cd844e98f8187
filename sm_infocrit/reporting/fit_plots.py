"""The chosen fit against the data, and the frequencies of an assessment."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..numerics.arrays import Floats
from .axes import CHOSEN, OTHER, make_axes, wrapped

_MOST_POINTS = 20_000


def plot_curve(
    x: Any,
    y: Floats,
    grid: Any,
    fitted: Floats,
    band: Floats,
    labels: tuple[str, str],
    title: str,
    curve_label: str,
    ax: Any,
) -> Any:
    (panel,) = make_axes(ax)
    _points(panel, np.asarray(x), y)
    panel.plot(np.asarray(grid), fitted, color=CHOSEN, label=curve_label)
    panel.fill_between(np.asarray(grid), *band.T, color=CHOSEN, alpha=0.22, lw=0, label="95% confidence band")
    panel.set(xlabel=wrapped(labels[0]), ylabel=wrapped(labels[1]), title=wrapped(title, 70))
    panel.legend()
    return panel.figure


def plot_observed_against_fitted(y: Floats, fitted: Floats, response: str, title: str, ax: Any) -> Any:
    (panel,) = make_axes(ax)
    _points(panel, fitted, y)
    panel.plot([fitted.min(), fitted.max()], [fitted.min(), fitted.max()], color=CHOSEN, label="observed = fitted")
    panel.set(xlabel="fitted value", ylabel=wrapped(response), title=wrapped(title, 70))
    panel.legend()
    return panel.figure


def _points(panel: Any, x: Any, y: Floats) -> None:
    label, rows = "data", np.arange(len(y))
    if len(y) > _MOST_POINTS:
        label = f"data ({_MOST_POINTS:,} of {len(y):,} rows)"
        rows = np.random.default_rng(0).choice(len(y), _MOST_POINTS, replace=False)
    is_dense = len(rows) > 500
    panel.scatter(x[rows], y[rows], 7 if is_dense else 20, OTHER, alpha=0.3 if is_dense else 0.8, lw=0, label=label)


def plot_frequencies(
    labels: Sequence[str], shares: Floats, is_chosen: Sequence[bool], heading: str, upright: bool, ax: Any
) -> Any:
    (panel,) = make_axes(ax, size=(7.0, 4.4) if upright else (8.0, 1.6 + 0.5 * len(labels)))
    colours, positions = [CHOSEN if flag else OTHER for flag in is_chosen], range(len(labels))
    bars = (panel.bar if upright else panel.barh)(positions, shares, color=colours)
    label_axis, share_axis = (panel.xaxis, panel.yaxis) if upright else (panel.yaxis, panel.xaxis)
    label_axis.set_ticks(positions, [wrapped(label, 52, 3) for label in labels], fontsize=10 if upright else 8)
    label_axis.set_label_text(wrapped(heading) if upright else "")
    share_axis.set_label_text("share of draws won")
    if not upright:
        panel.invert_yaxis()
    panel.set_title("How often each candidate wins")
    panel.legend([bars[list(is_chosen).index(True)]], ["chosen on the data"])
    return panel.figure
