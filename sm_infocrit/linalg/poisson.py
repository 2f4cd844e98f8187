"""The Poisson model with absorbed effects, by iteratively reweighted least squares.

A Newton step is the weighted least-squares fit of (y - μ) / μ, with weights μ, on the effects and
the columns. So it is found as least squares finds it: the effects are projected out of the columns,
and what is left is solved for.

Weighting the effects is the dear part of a step. Any weights give the same maximum, so the last
ones serve for as long as the means stay near them, from one step to the next and from one model to
the next.

A level whose counts are all zero is *empty*. Its effect is minus infinity, and its rows say nothing
of the other coefficients. They are held at a negligible mean. Several factors together can also
*separate* zero counts where no level is empty, as is the rule among workers and firms that few
moves connect. Those rows are found beforehand, left out of the fit, and given a negligible mean.

References
----------
Correia, Guimarães and Zylkin (2020), Fast Poisson estimation with high-dimensional fixed effects.

Correia, Guimarães and Zylkin (2019), Verifying the existence of maximum likelihood estimates for
generalized linear models.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import optimize, sparse

from .arrays import TINY, Bools, Floats, Ints
from .effects import FixedEffects
from .glm import (
    DIVERGING_STEP,
    LEAST_DEVIANCE,
    MAX_HALVINGS,
    MAX_STEPS,
    ROUNDING_GAIN,
    TOLERANCE,
    Newton,
    NewtonFits,
    hessians,
    weighted_leverages,
)

# The weights serve while no log mean is further than this from theirs. A step then leaves at most a
# third of the error, and mostly far less.
_MOST_DRIFT = 0.3
# A change in the log means up to this is sure to lower the deviance, given that drift.
_SAFE_CHANGE = 0.1
_SETTLED = 1e-9  # a change in the log means that no figure would show
_SAME_WEIGHTS = 1e-7  # a drift that no standard error would show
_EMPTY_TOTAL = 1e-12  # the fitted count of an empty level, relative to a row's on average
_LEAST_LINK = 1e-7  # of the total count in a row's smallest level
_ROUNDING_OF_PROGRAM = 1e-6


@dataclass(frozen=True)
class _Weighted:
    """The effects, weighted by the information at some linear predictor."""

    linear: Floats
    weights: Floats
    information: Floats
    effects: FixedEffects
    dummies: Any  # without the weights

    def fitted(self, scores: Floats) -> Floats:
        """D (D'WD)^+ D' scores."""
        return np.asarray(self.dummies @ self.effects.coefficients(self.dummies.T @ scores))

    def within(self, columns: Floats) -> Floats:
        """The columns, less their weighted fits on the effects."""
        within = columns.copy()
        for column in within:
            column -= self.fitted(column * self.information)
        return within


class _Regression:
    """Weighted least squares on the effects and some columns."""

    def __init__(self, weighted: _Weighted, columns: Floats) -> None:
        self.weighted = weighted
        self.within = weighted.within(columns)
        self.hessian = hessians(self.within[None], weighted.information[None])[0]

    def solve(self, scores: Floats) -> tuple[Floats, Floats]:
        """The columns' coefficients and the fitted values, for a response times its weights."""
        coefficients = np.linalg.solve(self.hessian, self.within @ scores)
        return coefficients, coefficients @ self.within + self.weighted.fitted(scores)


@dataclass(frozen=True)
class AbsorbedNewton(Newton):
    """Fits any columns, together with the `effects`, to counts under the log link."""

    effects: FixedEffects
    _latest: list[_Weighted] = field(default_factory=list)  # at most one

    def fit(
        self, columns: Floats, weights: Floats, start: Floats, tolerance: float = TOLERANCE
    ) -> NewtonFits:
        count = max(len(columns), len(weights))
        columns = np.broadcast_to(columns, (count, *columns.shape[1:]))
        weights = np.broadcast_to(weights, (count, len(self.response)))
        found = []
        with np.errstate(all="ignore"):
            for own_columns, own_weights in zip(columns, weights, strict=True):
                direction = self._separating_direction(own_weights)
                fit = self._fit_one(own_columns, own_weights, direction < 0, start, tolerance)
                found.append(self._driven_down(fit, direction))
        return NewtonFits.joined(found)

    def effects_at(self, linear: Floats, weights: Floats) -> FixedEffects:
        return self._weighted(linear, weights, _SAME_WEIGHTS).effects

    def leverages(self, columns: Floats, linear: Floats, weights: Floats) -> Floats:
        weighted = self._weighted(linear, weights, _SAME_WEIGHTS)
        effects = weighted.effects
        of_columns = weighted_leverages(weighted.within(columns), weighted.information)
        return effects.leverages(effects.dummies(slice(None))) + of_columns

    def _fit_one(
        self, columns: Floats, given: Floats, is_separated: Bools, start: Floats, tolerance: float
    ) -> NewtonFits:
        weights = np.where(is_separated, 0, given)
        neutral = self.neutral(weights)
        scale = self._deviance(neutral, weights)
        for guess in (start, neutral):
            linear, is_empty = self._with_levels_matched(guess, weights)
            regression = _Regression(self._weighted(linear, given, _MOST_DRIFT), columns)
            _, fitted = regression.solve(regression.weighted.information * (linear - self.offset))
            linear = self.offset + fitted  # which this model can give, as the guess may not be
            deviance = self._deviance(linear, weights)
            if deviance <= scale:
                break

        counted = np.where(is_empty, 0, weights)
        is_counted = counted > 0
        is_converged = False
        last_move = np.inf
        n_steps = 0
        while n_steps < MAX_STEPS:
            n_steps += 1
            weighted = self._weighted(linear, given, _MOST_DRIFT)
            if weighted is not regression.weighted:
                regression = _Regression(weighted, columns)
            scores = counted * (self.response - np.exp(linear))
            step, change = regression.solve(np.where(is_counted, scores, 0))
            gain = scores[is_counted] @ change[is_counted]
            move = np.abs(change[is_counted]).max(initial=0)

            # Steps that stop shrinking are those of separation, or else rounding error.
            size = deviance + LEAST_DEVIANCE * scale
            is_negligible = gain <= tolerance * size
            has_stalled = move > last_move / 2 or tolerance > TOLERANCE
            if move < _SETTLED or (is_negligible and has_stalled):
                is_converged = True
                break
            last_move = move
            if move < _SAFE_CHANGE:
                linear = linear + change
                continue
            moved = self._lower_along(linear, change, weights)
            if moved is None:
                is_converged = bool(gain <= ROUNDING_GAIN * size)
                break
            linear, deviance = moved

        is_moving = np.abs(step @ regression.within)[is_counted].max(initial=0) > DIVERGING_STEP
        deviance = self._deviance(linear, weights)
        return NewtonFits(
            linear=linear[None],
            deviances=np.array([deviance]),
            gains=np.array([gain]),
            steps=step[None],
            is_converged=np.array([is_converged]),
            is_separated=np.array([is_converged and is_moving]),
            n_steps=n_steps,
        )

    def _with_levels_matched(self, linear: Floats, weights: Floats) -> tuple[Floats, Bools]:
        """Match each level's total count, one factor at a time; and flag the empty levels."""
        counts = weights * self.response
        is_empty = np.zeros(len(counts), dtype=bool)
        for j, codes in zip(self.effects.used, self.effects.codes, strict=True):
            factor = self.effects.factors[j]
            if not factor.has_constant:
                continue
            constant = factor.regressors[0]  # 0 on any rows that the factor leaves alone
            totals = np.bincount(codes, counts)
            fitted = np.bincount(codes, weights * self.family.mean(linear))
            if not totals.all():
                is_empty |= (totals == 0).take(codes) & (constant > 0)
                totals[totals == 0] = max(_EMPTY_TOTAL * counts.mean(), TINY)
            shifts = np.where(fitted > 0, np.log(totals / fitted), 0)
            linear = linear + constant * shifts.take(codes)
        return linear, is_empty

    def _separating_direction(self, weights: Floats) -> Floats:
        """`separating_direction`, found once for each set of rows."""
        has_count = self.response > 0
        known = self.effects.memo.setdefault("separation", {})
        key = np.packbits([weights > 0, has_count]).tobytes()
        if key not in known:
            known.clear()
            known[key] = separating_direction(self.effects, weights > 0, has_count)
        return known[key]

    def _driven_down(self, fit: NewtonFits, direction: Floats) -> NewtonFits:
        """The fit, moved along a separating direction until the separated means are negligible."""
        is_separated = direction < 0
        if not is_separated.any():
            return fit
        excess = fit.linear[0] - np.log(_EMPTY_TOTAL * self.response.mean())
        distance = np.max(excess[is_separated] / -direction[is_separated])
        return replace(fit, linear=fit.linear + distance * direction)

    def _least_links(self, weights: Floats) -> Floats:
        """By row, the least information that still links its levels after rounding."""
        counts = weights * self.response
        totals = np.array([np.bincount(codes, counts)[codes] for codes in self.effects.codes])
        return _LEAST_LINK * np.where(totals > 0, totals, counts.mean()).min(axis=0)

    def _weighted(self, linear: Floats, weights: Floats, most_drift: float) -> _Weighted:
        """The latest weighted effects if they are near enough to this fit, and else new ones."""
        for latest in self._latest:
            is_near = np.abs(linear - latest.linear).max() <= most_drift
            if is_near and np.array_equal(weights, latest.weights):
                return latest
        information = weights * self.family.mean(linear)
        is_separated = self._separating_direction(weights) < 0
        if is_separated.any():
            information[is_separated] = self._least_links(weights)[is_separated]
        effects = self.effects.reweighted(np.sqrt(information))
        weighted = _Weighted(linear, weights, information, effects, effects.unweighted_dummies())
        self._latest[:] = [weighted]
        return weighted

    def _lower_along(
        self, linear: Floats, change: Floats, weights: Floats
    ) -> tuple[Floats, float] | None:
        """The fit and its deviance after as much of a change as helps; None if none does."""
        deviance = self._deviance(linear, weights)
        for _ in range(MAX_HALVINGS):
            tried = self._deviance(linear + change, weights)
            if tried < deviance:
                return linear + change, tried
            change = change / 2
        return None

    def _deviance(self, linear: Floats, weights: Floats) -> Any:
        return weights @ self.family.deviances(self.response, self.family.mean(linear))


def separating_direction(effects: FixedEffects, is_fitted: Bools, has_count: Bools) -> Floats:
    """A sum of effects that is zero on the counts, and below zero on all the zeros that it can be.

    It is zero everywhere if only empty levels separate, since those need no search.
    """
    direction = np.zeros(len(has_count))
    positive = np.flatnonzero(is_fitted & has_count)
    zero = np.flatnonzero(is_fitted & ~has_count)
    if not effects.further_rank or not len(zero) or not len(positive):
        return direction
    is_live = is_fitted.copy()
    for codes in effects.codes:
        is_live &= np.bincount(codes, is_fitted & has_count)[codes] > 0

    def rank_on(rows: Ints) -> int:
        return FixedEffects.of([factor.take(rows) for factor in effects.factors], None).rank

    live_rank = effects.rank if is_live.all() else rank_on(np.flatnonzero(is_live))
    if rank_on(positive) == live_rank:
        return direction

    # A linear program: each zero count scores its depth below zero, up to 1.
    dummies = effects.unweighted_dummies()
    dummies = dummies @ sparse.diags_array(
        1 / np.maximum(abs(dummies).max(0).toarray().ravel(), TINY)
    )
    depths = sparse.eye_array(len(zero))
    found = optimize.linprog(
        np.append(np.zeros(effects.width), -np.ones(len(zero))),
        A_ub=sparse.hstack([dummies[zero], depths]),
        b_ub=np.zeros(len(zero)),
        A_eq=sparse.hstack([dummies[positive], sparse.csr_array((len(positive), len(zero)))]),
        b_eq=np.zeros(len(positive)),
        bounds=[(None, None)] * effects.width + [(0, 1)] * len(zero),
    )
    direction = dummies @ found.x[: effects.width]
    direction[np.abs(direction) < _ROUNDING_OF_PROGRAM] = 0
    return direction
