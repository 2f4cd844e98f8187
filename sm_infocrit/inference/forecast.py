"""Forecasts, with intervals that carry each step's error into the next.

A criterion judges a curve of time inside the data, where a polynomial of high degree does well.
So where the candidates differ in such a curve, each is fitted on the rows up to some past origins,
and the one that best forecast the steps that followed is used.

Notes
-----
Let S hold the slopes of each step's mean in the responses of earlier steps. Then R = (I - S)^-1
says how an error at one step moves the later ones. With X the future regressors, V the covariance
of the coefficients and W that of the future noise, the forecast errors have the covariance

    R X V X' R' + R W R'.

The model is also tried from past origins, and any excess of its squared errors there over those
variances is added. Each part takes Student's quantile with its own degrees of freedom.

References
----------
Tashman (2000), Out-of-sample tests of forecasting accuracy: an analysis and review.
"""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, signal, stats

from ..arguments import counted, listing
from ..criteria.table import QUANTITIES
from ..data.timeline import INDEX
from ..data.values import as_column, as_numbers
from ..data.variables import Variables
from ..formulas.absorption import Regressors
from ..formulas.encoding import Encoding
from ..formulas.factor import Expansion
from ..formulas.syntax import Model
from ..formulas.terms.bs import ExtrapolationWarning
from ..formulas.terms.fourier import Harmonics
from ..formulas.timeline import lagged_response, row_variables
from ..likelihoods.base import Likelihood
from ..likelihoods.designs import observed_design
from ..likelihoods.predictor import (
    Predictor,
    describe_new_levels,
    spread,
    warn_not_estimable,
)
from ..linalg.arrays import Bools, Floats, Ints, needs_memory
from ..parallel import ignoring, progress_bar
from ..search.lists import Listed
from ..search.run import Outcome
from .candidate import candidate
from .future import Future, Unroller, carried_errors, flags_of, last_known, memory_of
from .new_response import with_unknown_weights
from .reference import Reference, reference_covariance

_MOST_ORIGINS = 20
_ORIGINS_PER_HORIZON = 3  # closer origins would mostly repeat each other's errors
_RECENT_SHARE = 0.25  # of the origins: a curve that lately went wrong is likely to stay so
_FEWEST_ORIGINS = 8
_SHARE_OF_ROWS_AT_ORIGINS = 2 / 3  # on average, so their coefficients were less certain
_ROWS_PER_CANDIDATE = 2 * 10**6  # over all its origins, so that long data gets fewer
_LINEAR_TOLERANCE = 1e-9  # on 1 - |correlation|, for a column that only counts time

_MAX_ENTRIES = 10**8  # of the arrays by unit, step and column: under a gigabyte each
_LINEARITY_PROBE = -3  # standard deviations: the other side of the path, and far enough to bend
_LINEARITY_TOLERANCE = 1e-5
_COLUMNS = ["mean", "obs_ci_lower", "obs_ci_upper"]


def forecast(outcome: Outcome, steps: int, data: Any, alpha: float, progress: bool) -> pd.DataFrame:
    """The table's `attrs` name the candidate used; so do its columns if a rolling origin chose."""
    if not outcome.encoding.is_in_memory:
        raise needs_memory("forecast")
    scores = outcome.scores
    search = outcome.request.search
    future = _future(outcome, steps, data)
    positions = _one_for_each_curve(outcome) or [scores.winner]
    position, outcome, past = _by_rolling_origin(outcome, positions, steps, progress)

    predictor = candidate(outcome, outcome.scores.winner)
    if predictor.solution.df_resid < 1:
        raise ValueError(
            f"{predictor.model.formula} leaves no residuals, so it has no intervals. "
            "Use smaller models."
        )
    path = Path.of(predictor, future)
    fit = Reference(outcome, predictor.model, predictor, reference_covariance(outcome, predictor))
    limits = _normal_limits if predictor.likelihood.is_gaussian else _family_limits
    lower, upper = limits(path, fit, past, alpha)

    values = np.column_stack([path.means.ravel(), lower.ravel(), upper.ravel()])
    values[np.isnan(path.means.ravel()) | _in_unseen_season(path)] = np.nan
    table = pd.DataFrame(values, future.index(), _COLUMNS)
    table.attrs["candidate"] = scores.labels.tolist()[position]
    table.attrs["formula"] = predictor.model.formula
    if len(positions) > 1:
        names = search.names(scores.labels, scores.models, scores.winner)
        table.columns.name = f"{names[position]}, by rolling origin"
    return table


def _future(outcome: Outcome, steps: int, data: Any) -> Future:
    encoding = outcome.encoding
    if encoding.dataset.given:
        raise ValueError(
            "forecast needs the formulas and their data. "
            "Pass those to compare, in place of the fits."
        )
    if outcome.timeline is None:
        raise ValueError(
            "forecast needs rows in time. Pass time= to the selection, and groups= too for a panel."
        )
    outcome.timeline.require_steps("forecast")
    observed = ~np.isnan(encoding.responses[outcome.scores.chosen.responses[0]][:, 0])
    return Future.of(outcome.timeline, encoding.dataset.variables, observed, steps, data)


# The curve of time, by a rolling origin


@dataclass(frozen=True)
class PastErrors:
    """What the forecasts from past origins say of the errors to come."""

    losses: Floats  # by origin and step ahead; NaN where no row was scored
    df: float  # about the number of forecasts that did not overlap

    def excess(self, expected: Floats) -> Floats:
        """By step, how far the losses exceed those `expected`, as a line that does not fall.

        It is that of all the origins, or of the latest if that is larger.
        """
        steps = len(expected)
        line = np.column_stack([np.ones(steps), np.arange(steps)])
        scored = self.losses[~np.isnan(self.losses).all(axis=1)]
        if not len(scored):
            return np.zeros(steps)
        recent = scored[-math.ceil(_RECENT_SHARE * len(scored)) :]
        lines = []
        for losses in (scored, recent):
            is_known = ~np.isnan(losses)
            _, ahead = np.nonzero(is_known)
            coefficients, _ = optimize.nnls(line[ahead], losses[is_known] - expected[ahead])
            lines.append(line @ coefficients)
        return np.maximum.reduce(lines)


def _by_rolling_origin(
    outcome: Outcome, positions: list[int], steps: int, progress: bool
) -> tuple[int, Outcome, PastErrors]:
    """Of some candidates, the one that forecast best from past origins.

    Returns its position, the outcome with it as the chosen one, and its errors.
    """
    origins = Origins.of(outcome, steps)
    best = None
    least = np.inf
    for position in progress_bar(progress, "rolling origin", "curves", steps=positions):
        alone = _alone(outcome, position) if len(positions) > 1 else outcome
        losses = origins.losses(alone.scores.chosen, alone.likelihood, least)
        if losses is not None:
            least = float(np.nansum(losses))
            best = position, alone, PastErrors(losses, origins.n_windows)
        elif position == positions[0]:  # the smallest stands if the series is too short to judge
            best = position, alone, PastErrors(np.empty((0, 1)), np.inf)
        if "mse" in outcome.scores.table and outcome.scores.table["mse"][position] == 0:
            break  # larger curves could gain only rounding errors
    assert best
    return best


def _alone(outcome: Outcome, position: int) -> Outcome:
    """A stiff curve leaves autocorrelated errors where the chosen one may have followed them.

    So unless the caller fixed the errors, a curve gets AR(1) errors if it would get them alone.
    """
    scores = outcome.scores
    if scores.errors == "ar1" or not outcome.request.may_switch_to_ar1():
        return replace(outcome, scores=replace(scores, winner=position))
    search = Listed([scores.models[position]], scores.labels[[position]])
    return replace(outcome.repeat(search=search), covariance=outcome.covariance)


def _one_for_each_curve(outcome: Outcome) -> list[int]:
    """For each curve of time, the candidate that the criterion prefers; the smallest come first.

    A candidate is left out if it needs future values that the chosen one does not.
    """
    scores = outcome.scores
    encoding = outcome.encoding
    comparable = set(scores.comparable)
    codes = {code for model in comparable for code in model.regressors}
    variables = {code: set(row_variables(encoding, code)) for code in codes}
    times = {name for name in set().union(*variables.values()) if _is_time(outcome, name)}
    curves = {
        code
        for code in codes
        if variables[code] and variables[code] <= times and _can_run_away(encoding, code)
    }
    known = times.union(
        lagged_response(encoding, scores.chosen),
        *(variables[code] for code in scores.chosen.regressors),
    )

    losses = QUANTITIES[scores.criterion].loss(scores.table[scores.criterion])
    by_curve: dict[frozenset[frozenset[str]], int] = {}
    for position in [scores.winner, *np.argsort(losses).tolist()]:
        model = scores.models[position]
        if model not in comparable or np.isnan(losses[position]) or scores.is_passed_over[position]:
            continue
        if all(variables[code] <= known for code in model.regressors):
            curve = frozenset(frozenset(term) for term in model.terms if curves.intersection(term))
            by_curve.setdefault(curve, position)
    return sorted(by_curve.values(), key=lambda position: scores.table["n_params"][position])


def _is_time(outcome: Outcome, name: str) -> bool:
    """Whether a variable is the time, a copy of it, or a count of it."""
    timeline = outcome.timeline
    assert timeline
    if name == timeline.time_name:
        return True
    values = outcome.encoding.dataset.variables[name]
    if np.ndim(values) != 1:
        return False
    column = as_column(values, name).reset_index(drop=True)
    if timeline.times is not None and column.equals(timeline.times.reset_index(drop=True)):
        return True
    if column.dtype.kind not in "iuf":
        return False
    rows = outcome.encoding.rows & (timeline.chronology.units >= 0)
    with np.errstate(all="ignore"):
        pair = [column[rows].to_numpy(float, na_value=np.nan), timeline.chronology.ticks[rows]]
        return bool(1 - abs(np.corrcoef(pair)[0, 1]) < _LINEAR_TOLERANCE)


def _can_run_away(encoding: Encoding, code: str) -> bool:
    """Levels and seasonal waves repeat what the data showed, so the criterion judges them well."""
    source = encoding.source(code)
    if isinstance(source, Expansion) and isinstance(source.basis, Harmonics):
        return False
    return not encoding.levels((code,))


@dataclass(frozen=True)
class Origins:
    """Past times to forecast from, spread over the second half of the series."""

    outcome: Outcome
    rows: Bools  # those fitted that have a time
    ticks: Ints
    horizon: int  # the steps asked, or as many as the series can judge

    @classmethod
    def of(cls, outcome: Outcome, steps: int) -> "Origins":
        assert outcome.timeline
        chronology = outcome.timeline.chronology
        rows = outcome.encoding.rows & (chronology.units >= 0)
        ticks = np.unique(chronology.ticks[rows])
        horizon = min(steps, max(len(ticks) // 4, 1))
        useful = _ORIGINS_PER_HORIZON * len(ticks) // 2 // horizon
        affordable = _ROWS_PER_CANDIDATE // len(rows)
        count = np.clip(min(useful, affordable), _FEWEST_ORIGINS, _MOST_ORIGINS)
        places = np.linspace((len(ticks) - 1) // 2, len(ticks) - 1 - horizon, count)
        return cls(outcome, rows, np.unique(ticks[places.round().astype(int)]), horizon)

    @property
    def n_windows(self) -> float:
        """How many of the forecasts fit into their span of time without overlap."""
        return float(min(1 + np.ptp(self.ticks) / self.horizon, len(self.ticks)))

    def losses(self, model: Model, likelihood: Likelihood, limit: float) -> Floats | None:
        """The mean loss by origin and step; NaN where no row is scored.

        None if the model cannot be fitted, or as soon as the sum reaches `limit`.
        """
        losses = np.full((len(self.ticks), self.horizon), np.nan)
        for number, origin in enumerate(self.ticks.tolist()):
            try:
                with (
                    ignoring(ExtrapolationWarning),
                    np.errstate(all="ignore"),
                ):  # its cost is measured
                    losses[number] = self._losses_after(model, likelihood, origin)
            except ValueError:  # the rows up to the origin are too few for the model
                return None
            if np.nansum(losses) >= limit:
                return None
        return None if np.isnan(losses).all() else losses

    def _losses_after(self, model: Model, likelihood: Likelihood, origin: int) -> Floats:
        outcome = self.outcome
        assert outcome.timeline
        chronology = outcome.timeline.chronology

        # Knots and other state are learnt from the past alone, as they are for a real forecast.
        whole = outcome.encoding
        past = self.rows & (chronology.ticks <= origin)
        encoding = Encoding.learn(
            [model], whole.dataset, whole.absorbed, past, bool(whole.successes)
        )
        if not encoding.allows(model):
            return np.full(self.horizon, np.inf)
        predictor = Predictor.fit(encoding, model, likelihood)
        if predictor.solution.df_resid < 1:
            return np.full(self.horizon, np.inf)

        on = encoding.at(self.rows & ~past & (chronology.ticks <= origin + self.horizon))
        if not on.nobs:
            return np.full(self.horizon, np.nan)
        units = chronology.units[on.rows]
        ticks = chronology.ticks[on.rows]
        steps = ticks - origin - 1
        observed = observed_design(on, model, likelihood.family)
        means = likelihood.family.mean(predictor.linear(predictor.unchecked_regressors(on)))
        if predictor.rho:
            last = last_known(chronology, encoding.rows, units, np.full(on.nobs, origin))
            means += carried_errors(predictor, encoding, chronology, last, ticks)[0]
        if self.horizon > 1 and likelihood.is_gaussian and lagged_response(encoding, model):
            errors = _fed_back(predictor, on, observed.response - means, units, steps)
            means = observed.response - errors

        losses = np.where(np.isnan(means), np.inf, likelihood.family.losses(observed, means))
        return np.bincount(steps, losses, self.horizon) / np.bincount(steps, None, self.horizon)


def _fed_back(
    predictor: Predictor, on: Encoding, errors: Floats, units: Ints, steps: Ints
) -> Floats:
    """From the errors made with the true lags, those made with forecasts in their place.

    Each error returns through the lags, so one filter does the work of a prediction for each step.
    The lags' coefficients are read at the first step, and averaged over the units.
    """
    encoding = predictor.encoding
    response = encoding.responses[predictor.model.responses[0]][:, 0]
    unroller = Unroller(predictor, encoding.dataset.variables, response)
    size = np.abs(errors).mean() or 1.0
    moved = response.copy()
    moved[np.flatnonzero(on.rows)[steps == 0]] += size
    after = unroller.encoded(moved).at(on.rows)
    changes = spread(predictor.linear(predictor.unchecked_regressors(after)), after)[on.rows]
    changes -= predictor.linear(predictor.unchecked_regressors(on))
    slopes = np.nan_to_num(np.bincount(steps, changes) / np.bincount(steps)) / size

    units = np.unique(units, return_inverse=True)[1]
    table = np.zeros((units.max() + 1, len(slopes)))
    table[units, steps] = errors
    return signal.lfilter([1], np.append(1, -slopes[1:]), table)[units, steps]


# The forecasts


@dataclass(frozen=True)
class Path:
    """One model's forecasts. Arrays have a row for each unit and a column for each step."""

    unroller: Unroller
    response: Floats  # on the unroller's rows: the past as observed, then the forecasts
    rows: Ints  # of the future, among the unroller's
    on: Encoding  # of the unroller's rows, with the forecasts in the lags
    last: Ints  # the row of the data whose residual AR(1) errors carry on
    shares: Floats  # how much of that residual is left

    @classmethod
    def of(cls, predictor: Predictor, future: Future) -> "Path":
        encoding = predictor.encoding
        chronology = future.timeline.chronology
        shape = future.ticks.shape
        n_units, steps = shape
        if n_units * steps * (steps + len(predictor.solution.columns)) > _MAX_ENTRIES:
            raise ValueError(
                f"{steps:,} steps for {n_units:,} units are too many. "
                "Pass fewer, or some units in data."
            )
        if _is_recursive(predictor, steps) and not predictor.likelihood.is_gaussian:
            raise ValueError(
                "With family=, a model with lags of the response is forecast one step ahead only. "
                "Use steps=1."
            )

        unroller, rows = _extended(predictor, future)
        ticks = future.ticks.ravel()
        units = np.repeat(chronology.units[future.origins], steps)
        last = last_known(chronology, encoding.rows, units, ticks)
        carried, shares = carried_errors(predictor, encoding, chronology, last, ticks)
        response = unroller.unroll(list(rows.T), list(carried.reshape(shape).T))
        on = unroller.encoded(response)
        path = cls(unroller, response, rows, on, last.reshape(shape), shares.reshape(shape))
        if np.isnan(path.means).any():
            _explain_missing(path, future)
        return path

    @property
    def predictor(self) -> Predictor:
        return self.unroller.predictor

    @property
    def means(self) -> Floats:
        return self.response[self.rows]

    def regressors(self) -> Regressors:
        """The regressors of the future rows, unit by unit; zeros where a row is incomplete."""
        regressors = self.unroller.regressors(self.on, self.rows.ravel())
        return Regressors(
            np.nan_to_num(regressors.matrix), regressors.known, np.nan_to_num(regressors.leverages)
        )


def _is_recursive(predictor: Predictor, steps: int) -> bool:
    return steps > 1 and bool(lagged_response(predictor.encoding, predictor.model))


def _extended(predictor: Predictor, future: Future) -> tuple[Unroller, Ints]:
    """As much of the past as the lags need, then the future; and the future's rows in that."""
    encoding = predictor.encoding
    variables = future.variables
    past = _recent_rows(future, memory_of(encoding))
    index = pd.RangeIndex(len(past) + future.ticks.size)
    if future.timeline.source == INDEX:
        index = variables.index[past].append(pd.Index(future.times()))

    names = [
        name for source in encoding.sources.values() for name in source.expression.column_names()
    ]
    names += [encoding.dataset.roles.get(role) for role in ("weights", "offset", "exposure")]
    if predictor.design.trials is not None:
        names += [
            name for code in predictor.model.responses for name in row_variables(encoding, code)
        ]
    columns = {}
    for name in filter(variables.has_rows, dict.fromkeys(names)):
        later = future.values(name)
        earlier = as_column(variables[name], name).iloc[past]
        if later.notna().any():
            joined = pd.concat([earlier, later])
        else:  # an empty column would change the type
            joined = earlier.reset_index(drop=True).reindex(range(len(index)))
        columns[name] = as_column(joined, name).set_axis(index)

    response = np.full(len(index), np.nan)
    response[: len(past)] = encoding.responses[predictor.model.responses[0]][past, 0]
    is_future = np.arange(len(index)) >= len(past)
    unroller = Unroller.hiding(predictor, Variables(columns, {}, index), response, is_future)
    return unroller, np.flatnonzero(is_future).reshape(future.ticks.shape)


def _recent_rows(future: Future, memory: float) -> Ints:
    """The rows of the units to forecast, from `memory` steps before their origin up to it."""
    chronology = future.timeline.chronology
    units = chronology.units[future.origins]
    rows = np.flatnonzero(np.isin(chronology.units, units))
    origins = np.zeros(units.max() + 1, dtype=np.int64)
    origins[units] = chronology.ticks[future.origins]
    ages = origins[chronology.units[rows]] - chronology.ticks[rows]
    return rows[(ages >= 0) & (ages <= memory)]


def _explain_missing(path: Path, future: Future) -> None:
    """Raise if the caller can supply what is missing; warn of steps that the fit cannot tell."""
    unroller = path.unroller
    is_missing = np.isnan(path.means)
    is_future = flags_of(path.rows, len(path.response))

    # With numbers for all the lags of the response, only other causes are left.
    on = unroller.encoded(np.nan_to_num(path.response)).at(is_future)
    absent = _absent_variables(path, on, is_future)
    if absent:
        first = future.times()[np.flatnonzero(is_missing)[0]]
        raise ValueError(
            f"forecast needs future values of {listing(absent)}, first for {first}. "
            "Pass them in data=, with a row for each step. A season that is written from the time, "
            "as in C(t % 12), needs none."
        )
    new_levels = describe_new_levels(on)
    if new_levels and not on.nobs:
        raise ValueError(
            f"The future cannot be predicted. {' '.join(new_levels)} "
            "Effects by period have no future values; a trend has."
        )
    complete = path.on.at(is_future)
    is_estimable = path.predictor.is_estimable(complete)
    if new_levels or not is_estimable.all():
        warn_not_estimable(complete, is_estimable, stacklevel=6)
        return
    if np.isnan(path.means.ravel()[complete.rows[is_future]]).any():
        raise ValueError(
            "The link gives a forecast outside the range of the family. "
            "Use a log link, or fewer steps."
        )

    unroller.refuse_unknown_lags(path.rows[is_missing])
    # In a panel, one unit's gaps leave only its own forecasts NaN.
    if is_missing.all() or not future.timeline.is_panel:
        raise ValueError(
            "The last rows lack values that the lags need. "
            "Fill them in, or drop the rows after the gap."
        )


def _in_unseen_season(path: Path) -> Bools:
    """Flag and warn of the future rows in a part of a period that is far from the rows fitted."""
    encoding = path.predictor.encoding
    is_unseen = np.zeros(path.rows.size, dtype=bool)
    for key, source in encoding.sources.items():
        if isinstance(source, Expansion) and isinstance(source.basis, Harmonics):
            fitted = encoding.values[key][encoding.kept, 0]
            is_far = source.basis.is_far(path.on.values[key][path.rows.ravel(), 0], fitted)
            is_unseen |= is_far & ~np.isnan(path.means.ravel())
    if is_unseen.any():
        warnings.warn(
            f"The forecast is NaN for {counted(int(is_unseen.sum()), 'step')} in a part of the "
            "period of fourier that no row fitted is in or near. Fit at least one whole period.",
            RuntimeWarning,
            stacklevel=4,
        )
    return is_unseen


def _absent_variables(path: Path, on: Encoding, is_future: Bools) -> list[str]:
    """The variables whose missing future values leave a factor or an offset missing."""
    encoding = path.predictor.encoding
    names = set()
    for code, source in on.sources.items():
        if source.missing(on.values[code])[is_future].any():
            names.update(row_variables(encoding, code))
    names -= set(lagged_response(encoding, path.predictor.model))
    roles = encoding.dataset.roles
    names.update(roles[role] for role in ("offset", "exposure") if role in roles)
    variables = path.unroller.variables
    return sorted(str(name) for name in names if variables[name][is_future].hasnans)


# Their limits


def _family_limits(
    path: Path, fit: Reference, past: PastErrors, alpha: float
) -> tuple[Floats, Floats]:
    """A mean deviance estimates the dispersion, so that of the past origins may raise it."""
    predictor = path.predictor
    likelihood = predictor.likelihood
    regressors = path.regressors()
    std_errors, _ = _std_errors(fit, regressors.matrix)
    dispersions = np.full(path.rows.shape[1], likelihood.noise_variance(predictor.solution))
    dispersions += past.excess(dispersions)
    future = replace(path.on, rows=flags_of(path.rows, len(path.response)))
    return likelihood.new_response(
        predictor.design,
        predictor.linear(regressors),
        np.sqrt(std_errors**2 + predictor.dispersion * regressors.leverages),
        (dispersions * _relative_noise(path)).ravel(),
        predictor.solution.df_resid,
        alpha,
        predictor.trials(future),
    )


def _normal_limits(
    path: Path, fit: Reference, past: PastErrors, alpha: float
) -> tuple[Floats, Floats]:
    predictor = path.predictor
    n_units, steps = path.rows.shape
    responses = _impulse_responses(path)

    regressors = path.regressors()
    width = regressors.matrix.shape[1]
    matrix = regressors.matrix.reshape(n_units, steps, width)
    if path.shares.any():  # an error in the coefficients is in the last residual too
        origins = predictor.encoding.at(flags_of(path.last, len(predictor.encoding.rows)))
        places = np.cumsum(origins.rows)[path.last] - 1
        matrix = matrix - path.shares[..., None] * predictor.regressors(origins).matrix[places]
    std_errors, dfs = _std_errors(fit, (responses @ matrix).reshape(n_units * steps, width))
    of_coefficients = std_errors.reshape(n_units, steps) ** 2

    roots = np.sqrt(regressors.leverages).reshape(n_units, steps, 1)
    of_effects = predictor.dispersion * np.square(responses @ roots)[..., 0]

    relative = _relative_noise(path)
    persistence = np.tril(_rho(predictor) ** np.abs(np.subtract.outer(range(steps), range(steps))))
    shocks = responses @ persistence * np.sqrt(predictor.dispersion * relative)[:, None, :]
    of_noise = np.square(shocks).sum(axis=2)

    # What past errors show beyond that is a slow drift, of which the series has few samples.
    explained = (of_coefficients + of_effects) / _SHARE_OF_ROWS_AT_ORIGINS + of_noise
    of_drift = (
        past.excess(np.ma.masked_invalid(explained / relative).mean(axis=0).filled(0)) * relative
    )

    half = np.sqrt(
        stats.t.isf(alpha / 2, dfs).reshape(n_units, steps) ** 2 * of_coefficients
        + stats.t.isf(alpha / 2, predictor.solution.df_resid) ** 2 * (of_effects + of_noise)
        + stats.t.isf(alpha / 2, past.df) ** 2 * of_drift
    )
    return path.means - half, path.means + half


def _std_errors(fit: Reference, matrix: Floats) -> tuple[Floats, Floats]:
    """Standard errors and degrees of freedom; classical ones where there are no robust ones."""
    solution = fit.predictor.solution
    classical = np.sqrt(fit.predictor.dispersion * np.square(matrix @ solution.root).sum(axis=1))
    std_errors, dfs = fit.plain.std_errors(matrix)
    is_known = np.isfinite(std_errors) & (dfs > 0)
    return np.where(is_known, std_errors, classical), np.where(is_known, dfs, solution.df_resid)


def _rho(predictor: Predictor) -> float:
    """The autocorrelation that the variance of the noise implies; the fit's own is too low."""
    fitted = predictor.rho
    if not fitted or not predictor.dispersion:
        return 0.0
    share_new = predictor.dispersion / predictor.likelihood.noise_variance(predictor.solution)
    return float(np.copysign(np.sqrt(max(1 - share_new, 0)), fitted))


def _relative_noise(path: Path) -> Floats:
    """Each future row's variance over that of weight 1.

    Weights count only if the residuals are likelier with them as inverse variances.
    """
    predictor = path.predictor
    weights = predictor.design.weights
    if weights is None or not predictor.solution.rss:
        return np.ones(path.rows.shape)
    squares = predictor.solution.residuals() ** 2
    typical = np.mean(squares / weights) / squares.mean()
    if np.log(typical) + np.log(weights).mean() <= 0:
        return np.full(path.rows.shape, typical)
    name = predictor.encoding.dataset.roles["weights"]
    given = as_numbers(path.unroller.variables[name], "weights")[path.rows]
    return 1 / with_unknown_weights(given, weights, True, name)


def _impulse_responses(path: Path) -> Floats:
    """By unit, how an error at each step moves the forecast of each."""
    predictor = path.predictor
    unroller = path.unroller
    rows = path.rows
    n_units, steps = rows.shape
    if not _is_recursive(predictor, steps):
        return np.eye(steps)[None]
    size = np.sqrt(predictor.dispersion / predictor.design.precisions.mean()) or 1.0
    start = predictor.linear(unroller.regressors(path.on, rows.ravel()))

    def slopes_in(moved: Ints, distance: float) -> Floats:
        response = path.response.copy()
        response[moved] += distance
        means = predictor.linear(unroller.regressors(unroller.encoded(response), rows.ravel()))
        return np.nan_to_num((means - start) / distance).reshape(rows.shape)

    slopes = np.zeros((n_units, steps, steps))
    for step in range(steps - 1):
        slopes[:, :, step] = slopes_in(rows[:, step], size)
    together = slopes_in(rows[:, :-1], _LINEARITY_PROBE * size)
    if not np.allclose(together, slopes.sum(axis=2), _LINEARITY_TOLERANCE, _LINEARITY_TOLERANCE):
        raise ValueError(
            "The model is not linear in the lags of its response, so it is forecast one step "
            "only. Use steps=1."
        )
    return np.linalg.inv(np.eye(steps) - slopes)
