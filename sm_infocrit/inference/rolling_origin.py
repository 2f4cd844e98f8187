"""The curve of time that forecasts best, which is seldom the one that fits best.

A criterion judges a curve inside the data, where a polynomial of high degree does well. So each
curve is fitted on the rows up to some past origins, and judged on the steps that followed.

References
----------
Tashman (2000), Out-of-sample tests of forecasting accuracy: an analysis and review.
"""

import math
import warnings
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, signal

from ..data.values import as_column
from ..formulas.encoding import Encoding
from ..formulas.factor import Expansion
from ..formulas.syntax import Model
from ..formulas.timeline import lagged_response, row_variables
from ..likelihoods.base import Likelihood
from ..numerics.arrays import Bools, Floats, Ints
from ..numerics.criteria import QUANTITIES
from ..searches.listed import Listed
from ..searches.run import Outcome
from ..terms.bs import ExtrapolationWarning
from ..terms.fourier import Harmonics
from .predictor import Predictor, spread
from .unrolling import Unroller, carried_errors, last_known

_MOST_ORIGINS = 20
_ORIGINS_PER_HORIZON = 3  # closer origins would mostly repeat each other's errors
_RECENT_SHARE = 0.25  # of the origins: a curve that lately went wrong is likely to stay so
_FEWEST_ORIGINS = 8
_ROWS_PER_CANDIDATE = 2 * 10**6  # over all its origins, so that long data gets fewer
_LINEAR_TOLERANCE = 1e-9  # on 1 - |correlation|, for a column that only counts time


@dataclass(frozen=True)
class PastErrors:
    """What the forecasts from past origins say of the errors to come."""

    losses: Floats  # the mean loss at each step ahead
    df: float  # about the number of forecasts that did not overlap

    @classmethod
    def none(cls, steps: int) -> "PastErrors":
        return cls(np.zeros(steps), np.inf)


@dataclass(frozen=True)
class Choice:
    """The candidate to forecast with."""

    position: int  # in the table
    outcome: Outcome  # with this candidate as the chosen one
    past: PastErrors


def choose_by_rolling_origin(outcome: Outcome, steps: int) -> Choice | None:
    """None unless the candidates differ in a curve of time."""
    positions = _one_for_each_curve(outcome)
    if len(positions) < 2:
        return None
    origins = Origins.of(outcome, steps)

    best = None
    least = np.inf
    for position in positions:
        alone = _alone(outcome, position)
        losses = origins.losses(alone.scores.chosen, alone.likelihood, least)
        if losses is not None:
            least = float(np.nansum(losses))
            past = PastErrors(_expected_losses(losses, steps), origins.n_windows)
            best = Choice(position, alone, past)
        if "mse" in outcome.scores.table and outcome.scores.table["mse"][position] == 0:
            break  # larger curves could gain only rounding errors
    # The smallest stands where the series is too short to judge any.
    return best or Choice(positions[0], _alone(outcome, positions[0]), PastErrors.none(steps))


def _alone(outcome: Outcome, position: int) -> Outcome:
    """A stiff curve leaves autocorrelated errors where the chosen one may have followed them.

    So unless the caller fixed the errors, a curve gets AR(1) errors if it would get them alone.
    """
    scores = outcome.scores
    request = outcome.request
    if scores.errors == "ar1" or not request.may_switch_to_ar1(outcome.encoding, outcome.timeline):
        return replace(outcome, scores=replace(scores, winner=position))
    search = Listed([scores.models[position]], scores.labels[[position]])
    alone = replace(request, search=search).run(outcome.encoding, outcome.timeline, is_brief=True)
    return replace(alone, covariance=outcome.covariance)


def _one_for_each_curve(outcome: Outcome) -> list[int]:
    """For each curve of time, the candidate that the criterion prefers; the smallest come first.

    A candidate is left out if it needs future values that the chosen one does not.
    """
    scores = outcome.scores
    encoding = outcome.encoding
    peers = set(scores.peers)
    codes = {code for model in peers for code in model.regressors}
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
        if model not in peers or np.isnan(losses[position]):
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
                with warnings.catch_warnings(), np.errstate(all="ignore"):
                    warnings.simplefilter("ignore", ExtrapolationWarning)  # its cost is measured
                    losses[number] = self._losses_after(model, likelihood, origin)
            except ValueError:  # the rows up to the origin are too few for the model
                return None
            if np.nansum(losses) >= limit:
                return None
        if np.isnan(losses).all():
            return None
        return losses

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
        observed = likelihood.observed(on, model)
        means = likelihood.mean(predictor.linear(predictor.unchecked_regressors(on)))
        if predictor.solution.triangle.design.rho:
            last = last_known(chronology, encoding.rows, units, np.full(on.nobs, origin))
            means += carried_errors(predictor, encoding, chronology, last, ticks)[0]
        if self.horizon > 1 and likelihood.is_gaussian and lagged_response(encoding, model):
            errors = _fed_back(predictor, on, observed.response - means, units, steps)
            means = observed.response - errors

        losses = np.where(np.isnan(means), np.inf, likelihood.losses(observed, means))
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


def _expected_losses(losses: Floats, steps: int) -> Floats:
    """By step, the mean loss of all the origins, or of the latest if that is larger."""
    scored = losses[~np.isnan(losses).all(axis=1)]
    recent = scored[-math.ceil(_RECENT_SHARE * len(scored)) :]
    return np.maximum(_smoothed(scored, steps), _smoothed(recent, steps))


def _smoothed(losses: Floats, steps: int) -> Floats:
    """A rising line through the mean losses by step, which also reaches steps beyond theirs."""
    _, scored = np.nonzero(~np.isnan(losses))
    line = np.column_stack([np.ones(steps), np.arange(steps)])
    coefficients, _ = optimize.nnls(line[scored], losses[~np.isnan(losses)])
    return np.asarray(line @ coefficients)
