"""Pictures of the chosen fit: its curves with their bands, its path in time, and its forecast."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ..data.values import as_column
from ..inference.intervals import Band
from ..likelihoods.predictor import Predictor
from ..linalg.arrays import Floats, Ints, needs_memory
from ..report.plots import (
    CHOSEN,
    LEVEL_COLOURS,
    OTHER,
    add_legend,
    draw_in_time,
    draw_observed_against_fitted,
    draw_points,
    label_levels,
    label_x_axis,
    make_panels,
    model_title,
    needs_bins,
    plot_text,
    plottable,
    wrapped,
)
from ..report.summary import label_texts
from ..search.run import Outcome
from .curves import ALPHA, ChosenFit, Panel, default_panels, named_panels

_BAND_LABEL = "95% band, with the search counted"
_LIMITS_LABEL = "95% interval, with the search counted"
_WIDTH_OF_LEVEL = 0.6  # that its points fill, of the space between levels
_MOST_PANELS = 24  # about a page
_MOST_UNITS = 12  # whose forecasts are drawn
_INCHES_A_LEGEND_COLUMN = 3.1
_MOST_TICKS_IN_PANEL = 4  # more long numbers would run together
# A band may stretch the axis by this share of the range of the points and curves, at each end.
_ROOM_FOR_BAND = 0.3
_MARGIN = 0.04  # share of the axis left empty at each end
# The past that a forecast is drawn after. More would squeeze the forecast against the edge.
_PAST_STEPS = 30
_PAST_STEPS_PER_STEP_AHEAD = 4


def plot_fit(
    outcome: Outcome, predictor: Predictor, band: Callable[[], Band], x: Any, by: Any, ax: Any
) -> Any:
    """The figure of `Selection.plot_fit`. `band` is called only if there is one to draw."""
    if not outcome.encoding.is_in_memory:
        raise needs_memory("plot_fit")
    fit = ChosenFit(outcome, predictor, band)
    if x is None and by is None:
        is_over_time = fit.is_best_seen_over_time()
        panels = default_panels(fit, is_over_time)
    else:
        is_over_time = False
        panels = named_panels(fit, x, by)

    title = model_title(fit.formula)
    if len(panels) > _MOST_PANELS:
        title += f"\nthe {_MOST_PANELS} of its {len(panels)} curves that vary most"
        panels = sorted(panels, key=Panel.variation, reverse=True)[:_MOST_PANELS]
    axes = make_panels(ax, max(len(panels) + is_over_time, 1))
    if is_over_time:
        _draw_over_time(axes[0], fit)
    elif not panels:
        draw_observed_against_fitted(axes[0], fit.observed, fit.fitted, fit.weights)
        axes[0].set_xlabel("fitted value")
    if panels:
        _draw_panels(axes[-len(panels) :], panels, fit)
    _finish(axes, fit.response_label, title, is_own_figure=ax is None)
    return axes[0].figure


def _draw_panels(axes: list[Any], panels: list[Panel], fit: ChosenFit) -> None:
    """Draw the panels on one vertical scale, so that their curves can be compared."""
    for ax, panel in zip(axes, panels, strict=True):
        _draw_curves(ax, panel, needs_bins(fit.observed))
    curves = [curve for panel in panels for curve in panel.curves]
    points = np.concatenate([curve.y for curve in curves])
    means = np.concatenate([curve.means for curve in curves])
    limits = np.concatenate([[curve.lower, curve.upper] for curve in curves], axis=None)
    # A polynomial can swing far between sparse rows. The axis follows it only as far as the data.
    data = np.concatenate([points, fit.observed])
    shown = np.concatenate([points, np.clip(means, np.nanmin(data), np.nanmax(data))])
    for ax in axes:
        _set_vertical_range(ax, shown, np.concatenate([means, limits]))
    for ax in axes[1:]:
        ax.tick_params(labelleft=ax.get_subplotspec().is_first_col())
    if len(axes) > 1:
        for ax, panel in zip(axes, panels, strict=True):
            if panel.curves[0].grid.dtype.kind == "f" and panel.levels is None:
                ax.locator_params(axis="x", nbins=_MOST_TICKS_IN_PANEL)


def _draw_curves(ax: Any, panel: Panel, is_binned: bool) -> None:
    points = "data"
    line = "fit"
    if panel.holds_others:
        points = "partial residuals"
        line = "fit, other regressors at typical values"
    if is_binned:
        points = f"binned means of the {points}"

    count = len(panel.curves)
    for number, curve in enumerate(panel.curves):
        colour = LEVEL_COLOURS[number] if count > 1 else CHOSEN
        label = _legend_text(curve.label or line)
        if panel.levels is None:
            draw_points(ax, curve.x, curve.y, LEVEL_COLOURS[number], points)
            ax.plot(curve.grid, curve.means, color=colour, label=label)
            _draw_band(ax, curve.grid, curve.lower, curve.upper, colour, _BAND_LABEL)
        else:  # side by side within each level
            width = _WIDTH_OF_LEVEL / count
            shift = width * (number - (count - 1) / 2)
            jitter = 0 if is_binned else np.random.default_rng(0).uniform(-0.4, 0.4, len(curve.x))
            draw_points(
                ax, curve.x + shift + width * jitter, curve.y, LEVEL_COLOURS[number], points
            )
            ax.plot(
                curve.grid + shift,
                curve.means,
                "o",
                color=colour,
                mec="black",
                label=label,
                zorder=4,
            )
            ax.vlines(
                curve.grid + shift, curve.lower, curve.upper, "black", label=_LIMITS_LABEL, zorder=3
            )
    if count > 1:  # each panel may have other levels, so it names its own
        ax.legend(handles=list(ax.lines), fontsize="x-small")
    label_x_axis(ax, panel.variable, np.concatenate([curve.x for curve in panel.curves]))
    if panel.levels is not None:
        label_levels(ax, label_texts(panel.levels))


def _draw_over_time(ax: Any, fit: ChosenFit) -> None:
    order = fit.time_order
    assert order is not None
    name, times = _times(fit.outcome)
    times = times[fit.predictor.encoding.rows][order]
    observed = fit.observed[order]
    fitted = fit.fitted[order]
    label_x_axis(ax, name, times)
    assert fit.outcome.timeline
    is_binned = draw_in_time(
        ax, times, observed, fitted, "fitted", fit.weights[order], fit.outcome.timeline.season
    )
    if is_binned:
        return

    band = fit.band()
    reference = band.estimator.predictor
    regressors = reference.regressors(reference.encoding)
    lower, upper = band.about_curve(regressors, fit.fitted, ALPHA)
    _draw_band(ax, times, lower[order], upper[order], CHOSEN, _BAND_LABEL)
    _set_vertical_range(ax, np.concatenate([observed, fitted]), np.concatenate([lower, upper]))


def _times(outcome: Outcome) -> tuple[str, Any]:
    """The name of the time, and its `plottable` value in every row of the data."""
    timeline = outcome.timeline
    assert timeline
    if timeline.times is None:
        return "row", timeline.chronology.ticks.astype(float)
    return timeline.label, plottable(timeline.times)


def _draw_band(ax: Any, x: Any, lower: Floats, upper: Floats, colour: str, label: str) -> None:
    if not np.isnan(lower).all():
        ax.fill_between(x, lower, upper, color=colour, alpha=0.22, lw=0, label=label, zorder=0)


def _set_vertical_range(ax: Any, shown: Floats, limits: Floats) -> None:
    """To hold all that is `shown`, and a band's `limits` as far as they do not squash that."""
    shown = shown[np.isfinite(shown)]
    room = _ROOM_FOR_BAND * np.ptp(shown)
    if not room > 0:
        return
    within = np.clip(np.concatenate([shown, limits]), shown.min() - room, shown.max() + room)
    low = np.nanmin(within)
    high = np.nanmax(within)
    ax.set_ylim(low - _MARGIN * (high - low), high + _MARGIN * (high - low))


def _legend_text(label: str) -> str:
    """matplotlib leaves out a label that starts with an underscore."""
    if label.startswith("_"):
        label = f"\N{ZERO WIDTH SPACE}{label}"
    return label.replace("$", r"\$")


def _finish(axes: list[Any], response: str, title: str, is_own_figure: bool) -> None:
    """Add the title, the response's name and the legend, each once."""
    first = axes[0]
    for ax in axes:
        if ax is first or ax.get_subplotspec().is_first_col():
            ax.set_ylabel(wrapped(response))
    if len(axes) == 1:
        first.set_title(title)
        entries = _legend_entries([*first.lines, *first.collections])
        add_legend(first, entries, is_own_figure)
        return

    if not is_own_figure:  # the rest of the figure is the caller's
        return
    first.figure.suptitle(title)
    common: dict[str, Any] = {}
    for ax in axes:
        if ax.get_legend() is None:
            common |= _legend_entries(ax.lines)
        common |= _legend_entries(ax.collections)
    first.figure.legend(
        common.values(),
        common.keys(),
        loc="outside lower center",
        ncols=int(first.figure.get_figwidth() // _INCHES_A_LEGEND_COLUMN),
        fontsize="small",
        frameon=False,
    )


def _legend_entries(artists: Any) -> dict[str, Any]:
    """One handle for each label."""
    entries: dict[str, Any] = {}
    for artist in artists:
        if not artist.get_label().startswith("_"):
            entries.setdefault(artist.get_label(), artist)
    return entries


# Forecasts


def plot_forecast(outcome: Outcome, forecast: pd.DataFrame, alpha: float, ax: Any) -> Any:
    """The figure of `Selection.plot_forecast`, for the table of `Selection.forecast`."""
    timeline = outcome.timeline
    assert timeline
    name, times = _times(outcome)
    observed = _response_on_all_rows(outcome)
    order = timeline.chronology.order()
    order = order[~np.isnan(observed[order])]

    title = model_title(forecast.attrs["formula"])
    forecasts = {(): forecast}
    if timeline.is_panel:
        labels = [label[:-1] for label in forecast.index]
        units = list(dict.fromkeys(labels))
        steps = len(forecast) // len(units)
        if len(units) > _MOST_UNITS:
            title += f"\nthe first {_MOST_UNITS} of {len(units):,} units; name others in data"
        forecasts = {
            unit: forecast.iloc[number * steps : (number + 1) * steps]
            for number, unit in enumerate(units[:_MOST_UNITS])
        }

    axes = make_panels(ax, len(forecasts))
    for panel, (unit, ahead) in zip(axes, forecasts.items(), strict=True):
        n_past = max(_PAST_STEPS, _PAST_STEPS_PER_STEP_AHEAD * len(ahead))
        past = _rows_of_unit(outcome, unit, order)[-n_past:]
        panel.plot(times[past], observed[past], color=OTHER, lw=1.2, label="observed")
        _draw_forecast(panel, ahead, f"{100 * (1 - alpha):g}% interval")
        label_x_axis(panel, name, times[past])
        if len(forecasts) > 1:
            panel.set_title(wrapped(", ".join(map(str, unit)), 30), fontsize="medium")
        elif unit:
            title += "\n" + plot_text(", ".join(map(str, unit)))
    _finish(axes, outcome.scores.chosen.response, title, is_own_figure=ax is None)
    return axes[0].figure


def _response_on_all_rows(outcome: Outcome) -> Floats:
    """The response, also in the rows that lags kept out of the fit; a share for two columns."""
    columns = [outcome.encoding.responses[code][:, 0] for code in outcome.scores.chosen.responses]
    if len(columns) == 1:
        return columns[0]
    with np.errstate(invalid="ignore"):
        return columns[0] / sum(columns)


def _rows_of_unit(outcome: Outcome, unit: tuple[Any, ...], rows: Ints) -> Ints:
    """Those of some rows that belong to a unit, which is labelled as in a forecast's index."""
    timeline = outcome.timeline
    assert timeline
    variables = outcome.encoding.dataset.variables
    columns = [as_column(variables[name], name) for name in timeline.unit_names]
    for label, column in zip(unit, columns or [pd.Series(timeline.chronology.units)], strict=False):
        rows = rows[column.iloc[rows].isin([label]).to_numpy()]
    return rows


def _draw_forecast(ax: Any, forecast: pd.DataFrame, interval: str) -> None:
    times = plottable(forecast.index.get_level_values(-1))
    lower = forecast.obs_ci_lower.to_numpy()
    upper = forecast.obs_ci_upper.to_numpy()
    ax.plot(times, forecast["mean"].to_numpy(), ".-", color=CHOSEN, ms=4, label="forecast")
    if len(times) == 1:  # a band would have no width
        ax.vlines(times, lower, upper, color=CHOSEN, alpha=0.25, lw=6, label=interval)
    else:
        _draw_band(ax, times, lower, upper, CHOSEN, interval)
