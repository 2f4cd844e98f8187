"""The measures of predictions that people report: rmse, mae and R-squared, or the AUC and its kin.

References
----------
Harrell (2015), Regression Modeling Strategies, chapter 10.

Forman and Scholz (2010), Apples-to-apples in cross-validation studies, on why an AUC must not pool
the predictions of different folds.
"""

import numpy as np
import pandas as pd
from scipy import special

from ..linalg.arrays import Floats, Ints
from ..linalg.design import Design
from ..linalg.family import Family
from ..report.plots import is_binary

_LEAST_CHANCE = 1e-12  # keeps the log odds of a separated row finite
_ROUNDING = 1e-9  # predictions that differ by less than this share of the largest are tied
_LOSSES = ("rmse", "mae", "brier")  # the scores that are better lower
_MOST_STEPS = 100  # of Newton's method; a slope that needs more is infinite
_TOLERANCE = 1e-10
_FEWEST_ROWS = 8  # in a fold, on average; an intercept for fewer inflates the slope by a seventh


def score_table(
    observed: Design, fitted: Floats, predictions: Floats, family: Family, folds: Ints | None
) -> pd.DataFrame:
    """The scores of the chosen model's `fitted` values and of the folds' `predictions`.

    Predictions are compared with each other only within their `folds`, if those are given.
    """
    response = observed.response
    weights = observed.precisions
    one_fold = np.zeros(len(response), dtype=np.int64)
    if folds is None:
        folds = one_fold
    # Far ahead, a model with lags forecasts only some of the times.
    rows = ~np.isnan(fitted) | np.isnan(fitted).all()
    if observed.trials is not None or (is_binary(response) and np.ptp(response) > 0):
        training = _of_events(response[rows], fitted[rows], weights[rows], family, one_fold[rows])
        new_rows = _of_events(response, predictions, weights, family, folds)
    else:
        training = _of_numbers(response[rows], fitted[rows], weights[rows])
        new_rows = _of_numbers(response, predictions, weights)
    table = pd.DataFrame({"training": training, "new_rows": new_rows})
    signs = np.where(table.index.isin(_LOSSES), -1, 1)
    return table.assign(optimism=signs * (table.training - table.new_rows) + 0.0)


def _of_numbers(response: Floats, means: Floats, weights: Floats) -> dict[str, float]:
    shares = weights / weights.sum()
    errors = response - means
    mse = shares @ errors**2
    variance = shares @ (response - shares @ response) ** 2
    return {
        "rmse": np.sqrt(mse),
        "mae": shares @ np.abs(errors),
        "rsquared": 1 - mse / (variance or np.nan),
    }


def _of_events(
    response: Floats, chances: Floats, weights: Floats, family: Family, folds: Ints
) -> dict[str, float]:
    """A row whose response is a share stands for its successes and its failures."""
    losses = response * (1 - chances) ** 2 + (1 - response) * chances**2
    brier = np.average(losses, weights=weights)
    scores = {"auc": np.nan, "brier": brier, "calibration_slope": np.nan}
    events = np.bincount(folds, weights * response)
    others = np.bincount(folds, weights * (1 - response))
    rows = (events * others > 0)[folds]
    if np.isnan(brier) or not rows.any():
        return scores
    of_mixed_folds = (response[rows], chances[rows], weights[rows], pd.factorize(folds[rows])[0])
    scores["auc"] = _auc(*of_mixed_folds)
    scores["calibration_slope"] = _calibration_slope(*of_mixed_folds, family.kind == "binomial")
    return scores


def _auc(response: Floats, chances: Floats, weights: Floats, folds: Ints) -> float:
    """The chance that a success is ranked above a failure of its fold. A tie counts a half."""
    rows = pd.DataFrame({"successes": weights * response, "failures": weights * (1 - response)})
    tied = rows.groupby([folds, chances]).sum()
    failures_below = tied.failures.groupby(level=0).cumsum() - tied.failures / 2
    totals = rows.groupby(folds).sum()
    return float(tied.successes @ failures_below / (totals.successes @ totals.failures))


def _calibration_slope(
    response: Floats, chances: Floats, weights: Floats, folds: Ints, is_binomial: bool
) -> float:
    """The slope with an intercept for each fold; NaN if predictions are constant or separate."""

    def within(values: Floats, information: Floats) -> Floats:
        means = np.bincount(folds, information * values) / np.bincount(folds, information)
        return values - means[folds]

    if np.abs(within(chances, weights)).max() <= _ROUNDING * np.abs(chances).max():
        return np.nan
    if not is_binomial:
        deviations = within(chances, weights)
        return float((weights * deviations) @ response / (weights @ deviations**2))

    if len(folds) < _FEWEST_ROWS * (folds.max() + 1) and folds.any():
        return np.nan
    log_odds = special.logit(np.clip(chances, _LEAST_CHANCE, 1 - _LEAST_CHANCE))
    linear = special.logit(response - within(response, weights))
    slope = 0.0
    for _ in range(_MOST_STEPS):
        means = special.expit(linear)
        information = weights * np.maximum(means * (1 - means), _LEAST_CHANCE)
        scores = weights * (response - means)
        deviations = within(log_odds, information)
        step = scores @ deviations / (information @ deviations**2)
        shifts = np.bincount(folds, scores) / np.bincount(folds, information)
        linear += step * deviations + np.clip(shifts, -1, 1)[folds]
        slope += step
        if abs(step) < _TOLERANCE:
            return float(slope)
    return np.nan
