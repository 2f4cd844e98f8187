"""Forecasts, with intervals that carry each step's error into the next."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ..arguments import listing
from ..data.values import as_column
from ..data.variables import Variables
from ..formulas.absorption import Regressors
from ..formulas.timeline import lagged_response, row_variables
from ..numerics.arrays import Floats, Ints
from ..searches.run import Outcome
from .errors import covariance_for
from .future import Future
from .predictor import Predictor, candidate, spread
from .unrolling import Unroller, carried_errors, last_known, memory_of

MAX_STEPS = 1000
_MAX_ENTRIES = 10**8


def forecast(outcome: Outcome, *arguments: Any) -> pd.DataFrame:
    steps, data, alpha = arguments[-3:]
    predictor = candidate(outcome, outcome.scores.winner)
    timeline, encoding = outcome.timeline, predictor.encoding
    if encoding.dataset.given:
        raise ValueError(
            "forecast needs the formulas and their data. Pass those to compare, in place of the fits."
        )
    if timeline is None:
        raise ValueError(
            "forecast needs rows in time. Pass time= to the selection, and groups= too for a panel."
        )
    timeline.require_steps("forecast")
    observed, chronology = (
        ~np.isnan(encoding.responses[predictor.model.responses[0]][:, 0]),
        timeline.chronology,
    )
    future = Future.of(timeline, encoding.dataset.variables, observed, steps, data)
    if future.ticks.size * (steps + len(predictor.solution.columns)) > _MAX_ENTRIES:
        raise ValueError(
            f"{steps:,} steps for {len(future.ticks):,} units are too many. Pass fewer, or some units in data."
        )
    is_recursive = bool(lagged_response(encoding, predictor.model)) and steps > 1
    if is_recursive and not predictor.likelihood.is_gaussian:
        raise ValueError(
            "With family=, a model with lags of the response is forecast one step ahead only. Use steps=1."
        )

    unroller, rows = _extended(predictor, future)
    units = np.repeat(chronology.units[future.origins], steps)
    last = last_known(chronology, encoding.rows, units, future.ticks.ravel())
    carried, shares = (
        part.reshape(rows.shape)
        for part in carried_errors(predictor, encoding, chronology, last, future.ticks.ravel())
    )
    path = unroller.unroll(list(rows.T), list(carried.T))
    _refuse_missing(unroller, future, path, rows)
    on = unroller.encoded(path).at(np.isin(range(len(path)), rows))
    regressors = predictor.regressors(on)
    solution, likelihood = predictor.solution, predictor.likelihood
    if solution.df_resid < 1:
        raise ValueError(
            "The model leaves no residuals, so it has no intervals. Use smaller models."
        )
    factor, most_df = likelihood.allowance(solution)
    errors = covariance_for(outcome)
    covariance = factor * errors.of(solution, predictor.dispersion)
    df = min(solution.df_resid, max(min(errors.df(solution.df_resid), most_df), 20))
    noise = np.full(on.nobs, likelihood.noise_variance(solution))
    if predictor.design.weights is not None:
        noise *= np.mean(1 / predictor.design.weights)

    def of_mean(rows: Regressors) -> Floats:
        own = np.einsum("ij,ij->i", rows.matrix @ covariance, rows.matrix)
        return np.maximum(own, 0) + predictor.dispersion * rows.leverages

    if not likelihood.is_gaussian:
        linear, deviations = predictor.linear(regressors), np.sqrt(of_mean(regressors))
        limits = likelihood.new_response(predictor.design, linear, deviations, noise, df, alpha)
        table = spread(np.column_stack([likelihood.mean(linear), *limits]), on)[rows.ravel()]
        return pd.DataFrame(table, future.index(), ["mean", "obs_ci_lower", "obs_ci_upper"])

    matrix = regressors.matrix.reshape(*rows.shape, regressors.matrix.shape[1])
    if shares.any():  # an error in the coefficients is in the last residual too
        origins = encoding.at(np.isin(range(len(encoding.rows)), last))
        matrix = matrix - shares[..., None] * predictor.regressors(origins).matrix[
            np.cumsum(origins.rows)[last] - 1
        ].reshape(matrix.shape)
    responses = _impulse_responses(unroller, path, rows) if is_recursive else np.eye(steps)[None]
    leverages = np.square(responses @ np.sqrt(regressors.leverages).reshape(*rows.shape, 1))
    whole = Regressors(
        (responses @ matrix).reshape(regressors.matrix.shape), path[rows.ravel()], leverages.ravel()
    )
    rho, distances = solution.triangle.design.rho, np.subtract.outer(range(steps), range(steps))
    if rho:
        share = predictor.dispersion / likelihood.noise_variance(solution)
        rho = float(np.copysign(np.sqrt(max(1 - share, 0)), rho))
    shocks = np.where(distances >= 0, rho ** np.abs(distances), 0) * np.sqrt(
        noise * (1 - rho**2)
    ).reshape(len(rows), 1, steps)
    variances = of_mean(whole) + np.square(responses @ shocks).sum(axis=2).ravel()
    half = stats.t.isf(alpha / 2, df) * np.sqrt(variances)
    return pd.DataFrame(
        {
            "mean": whole.known,
            "obs_ci_lower": whole.known - half,
            "obs_ci_upper": whole.known + half,
        },
        future.index(),
    )


def _extended(predictor: Predictor, future: Future) -> tuple[Unroller, Ints]:
    """As much of the past as the lags need, then the future; and the future's rows by unit and step."""
    chronology = future.timeline.chronology
    encoding, variables = predictor.encoding, future.variables
    origins = np.full(chronology.units.max() + 2, chronology.ticks.min())
    origins[chronology.units[future.origins]] = chronology.ticks[future.origins]
    ages, is_asked = (
        origins[chronology.units] - chronology.ticks,
        np.isin(chronology.units, chronology.units[future.origins]),
    )
    past = np.flatnonzero(is_asked & (ages >= 0) & (ages <= memory_of(encoding)))
    index = pd.RangeIndex(len(past) + future.ticks.size)
    if future.timeline.source == "the index":
        index = variables.index[past].append(pd.Index(future.times()))
    names = [
        name for source in encoding.sources.values() for name in source.expression.column_names()
    ]
    names += [encoding.dataset.roles.get(role) for role in ("weights", "offset", "exposure")]
    columns = {}
    for name in filter(variables.has_rows, dict.fromkeys(names)):
        later, earlier = future.values(name), as_column(variables[name], name).iloc[past]
        joined = (
            pd.concat([earlier, later])
            if later.notna().any()
            else earlier.reset_index(drop=True).reindex(range(len(index)))
        )
        columns[name] = as_column(joined, name).set_axis(index)
    response = np.append(
        encoding.responses[predictor.model.responses[0]][past, 0],
        np.full(future.ticks.size, np.nan),
    )
    rows = len(past) + np.arange(future.ticks.size).reshape(future.ticks.shape)
    try:
        unroller = Unroller.hiding(
            predictor, Variables(columns, {}, index), response, np.arange(len(index)) >= len(past)
        )
        unroller.encoded(response)
    except ValueError as error:
        raise ValueError(
            f"The future cannot be predicted. {error} Effects by period have no future values; a trend has."
        ) from error
    return unroller, rows


def _refuse_missing(unroller: Unroller, future: Future, path: Floats, rows: Ints) -> None:
    lacking = np.isnan(path[rows])
    if not lacking.any():
        return
    on, encoding = unroller.encoded(np.nan_to_num(path)), unroller.predictor.encoding
    codes = [
        code for code, source in on.sources.items() if source.missing(on.values[code])[rows].any()
    ]
    names = {name for code in codes for name in row_variables(encoding, code)} - set(
        lagged_response(encoding, unroller.predictor.model)
    )
    names |= {
        encoding.dataset.roles[role]
        for role in encoding.dataset.roles.keys() & {"offset", "exposure"}
    }
    if absent := sorted(
        str(name) for name in names if unroller.variables[name].iloc[rows.ravel()].hasnans
    ):
        raise ValueError(
            f"forecast needs future values of {listing(absent)}, first for "
            f"{future.times()[np.flatnonzero(lacking)[0]]}. "
            "Pass them in data=, with a row for each step."
        )
    unroller.refuse_unknown_lags(rows[lacking])
    if (
        lacking.all() or not future.timeline.is_panel
    ):  # in a panel, one unit's gaps leave only its own forecasts NaN
        raise ValueError(
            "The last rows lack values that the lags need. Fill them in, or drop the rows after the gap."
        )


def _impulse_responses(unroller: Unroller, path: Floats, rows: Ints) -> Floats:
    """By unit, how an error at each step moves the forecast of each."""
    predictor, (n_units, steps) = unroller.predictor, rows.shape
    size = (
        np.sqrt(
            predictor.dispersion
            / np.mean(1 if predictor.design.weights is None else predictor.design.weights)
        )
        or 1.0
    )

    def means(moved: Any, by: float) -> Floats:
        response = path.copy()
        response[moved] += by
        return predictor.linear(
            unroller.regressors(unroller.encoded(response), rows.ravel())
        ).reshape(rows.shape)

    start, slopes = means([], 0), np.zeros((n_units, steps, steps))
    for step in range(steps - 1):
        slopes[:, :, step] = (means(rows[:, step], size) - start) / size
    expected = np.nan_to_num(-3 * slopes.sum(axis=2))
    if not np.allclose(
        np.nan_to_num(means(rows[:, :-1], -3 * size) - start) / size, expected, 1e-5, 1e-5
    ):
        raise ValueError(
            "The model is not linear in the lags of its response, so it is forecast one step only. Use steps=1."
        )
    return np.linalg.inv(np.eye(steps) - np.nan_to_num(slopes))
