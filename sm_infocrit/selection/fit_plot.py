"""Which picture of the chosen fit to draw, and the numbers for it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ..inference.curve import partial_residuals, regressors_along, sweep
from ..inference.intervals import Band
from ..inference.predictor import Predictor
from ..reporting.fit_plots import Line, plot_curves, plot_observed_against_fitted
from ..searches.run import Outcome

_MOST_POINTS = 20_000


def plot_chosen(
    outcome: Outcome, predictor: Predictor, band: Callable[[], Band], x: Any, by: Any, ax: Any
) -> Any:
    encoding, model, nobs = predictor.encoding, predictor.model, predictor.encoding.nobs
    shown = np.sort(np.random.default_rng(0).choice(nobs, min(nobs, _MOST_POINTS), replace=False))
    on = encoding.at(np.isin(np.arange(len(encoding.rows)), np.flatnonzero(encoding.rows)[shown]))
    observed, fitted = predictor.design.response[shown], predictor.means(on)
    title = model.text or (
        model.formula
        if not encoding.dataset.given
        else str(outcome.scores.labels[outcome.scores.winner])
    )
    points = "data" if len(shown) == nobs else f"data ({len(shown):,} of {nobs:,} rows)"
    found = sweep(outcome, predictor, shown, x, by)
    timeline = outcome.timeline
    if (
        timeline
        and not timeline.is_panel
        and x is None
        and by is None
        and (not found or found.variable != timeline.time_name)
    ):
        times = pd.Series(range(len(on.rows))) if timeline.times is None else timeline.times
        times, order = times[on.rows], np.argsort(timeline.chronology.ticks[on.rows], kind="stable")
        reference = band().reference.predictor
        regressors = reference.regressors(reference.encoding.at(on.rows))
        lower, upper = band().about_curve(regressors, fitted, 0.05)
        line = Line(
            "", times.iloc[order], fitted[order], lower[order], upper[order], times, observed
        )
        name = timeline.time_name or ("row" if timeline.times is None else times.name or "time")
        return plot_curves([line], str(name), model.response, title, points, False, ax)
    if found is None:
        return plot_observed_against_fitted(observed, fitted, model.response, title, points, ax)
    lines = []
    for curve in found.curves:
        y = (
            partial_residuals(predictor, curve, observed, fitted)
            if found.holds_others
            else observed[curve.rows]
        )
        means = predictor.likelihood.mean(predictor.linear(curve.regressors))
        lower = upper = np.full(len(means), np.nan)
        if along := regressors_along(outcome, band().reference.predictor, curve):
            lower, upper = band().about_curve(along, means, 0.05)
        lines.append(Line(curve.label, curve.grid, means, lower, upper, curve.x, y))
    points = points.replace("data", "partial residuals") if found.holds_others else points
    return plot_curves(
        lines, str(found.variable), model.response, title, points, found.holds_others, ax
    )
