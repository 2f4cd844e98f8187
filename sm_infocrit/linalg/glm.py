"""Maximum likelihood under a family, by Newton's method, for many models at once.

Each step solves H s = g for the score g and the information H, and is halved until the deviance
falls. The *gain* g's is what a full step is expected to take off the deviance, and a fit has
converged when that is negligible. Arrays are indexed by model, then by column, then by row.

References
----------
McCullagh and Nelder (1989), Generalized Linear Models, section 2.5.
"""

from dataclasses import dataclass, fields, replace

import numpy as np

from .arrays import Bools, Floats, Ints, slices, squared_norms
from .effects import FixedEffects
from .family import Family

MAX_STEPS = 100
MAX_HALVINGS = 30
TOLERANCE = 1e-12  # of the gain, relative to the deviance
# Distances from the edge of a link, relative to that of the mean response. A fit that comes nearer
# than the first may be jammed. The barriers then bring it to within about the last of them.
_NEAR_EDGE = 1e-3
_BARRIERS = np.logspace(-1, -8, 8)
_AT_EDGE = 1e-6
_INSIDE_RANGE = 1e-8  # for a first mean, where every response is at one end
# Shares of the deviance of a constant: the least that a gain is measured against, and an exact fit.
LEAST_DEVIANCE = 1e-6
_PERFECT_DEVIANCE = 1e-9
ROUNDING_GAIN = 1e-8  # of the deviance; rounding may hide so small a gain from every step
# Under separation each gain is about 1/e of the last, and each step moves some rows by about 1.
_SLOW_RATE = 0.1
DIVERGING_STEP = 0.05
# Added to the diagonal of the information, so that a column on which no row informs gets no step.
_RELATIVE_RIDGE = 1e-14
_ABSOLUTE_RIDGE = 1e-200
_LEAST_EIGENVALUE = 1e-15  # relative to the largest; less is rounding error
_BLOCK_ROWS = 4096  # stay in cache


@dataclass(frozen=True)
class NewtonFits:
    """An entry or a row for each model."""

    linear: Floats
    deviances: Floats
    gains: Floats  # what the next step would take off the deviance
    steps: Floats  # that step, in the model's columns
    is_converged: Bools
    is_separated: Bools  # the deviance has converged, but some coefficients run off to infinity
    n_steps: int  # of the slowest

    @classmethod
    def joined(cls, parts: list["NewtonFits"]) -> "NewtonFits":
        return cls(
            linear=np.concatenate([part.linear for part in parts]),
            deviances=np.concatenate([part.deviances for part in parts]),
            gains=np.concatenate([part.gains for part in parts]),
            steps=np.concatenate([part.steps for part in parts]),
            is_converged=np.concatenate([part.is_converged for part in parts]),
            is_separated=np.concatenate([part.is_separated for part in parts]),
            n_steps=max(part.n_steps for part in parts),
        )


@dataclass(frozen=True)
class _Iterates:
    """Where some fits have got to. The arrays change in place."""

    linear: Floats
    means: Floats
    deviances: Floats

    def accept(self, models: Ints, other: "_Iterates", is_accepted: Bools) -> None:
        """Move those of `models` that are accepted to `other`, which has a row for each."""
        moved = models[is_accepted]
        self.linear[moved] = other.linear[is_accepted]
        self.means[moved] = other.means[is_accepted]
        self.deviances[moved] = other.deviances[is_accepted]


@dataclass(frozen=True)
class Newton:
    """Fits any columns to one response."""

    family: Family
    response: Floats
    offset: Floats

    def fit(
        self, columns: Floats, weights: Floats, start: Floats, tolerance: float = TOLERANCE
    ) -> NewtonFits:
        """Fit some models, whose columns are orthonormal or zero.

        Models may share their `columns` or their `weights`. `start` is any linear predictor, such
        as a neighbour's.
        """
        count = max(len(columns), len(weights))
        columns = np.broadcast_to(columns, (count, *columns.shape[1:]))
        weights = np.broadcast_to(weights, (count, len(self.response)))
        if self.family.edges:  # a loose fit cannot tell whether it is jammed
            tolerance = TOLERANCE
        with np.errstate(all="ignore"):
            first, scales = self._first(columns, weights, start)
            fits = self._descend(columns, weights, first, scales, tolerance)
            if not self.family.edges:
                return fits
            is_near = self._distances_from_edge(fits.linear, weights) < _NEAR_EDGE
            doubtful = np.flatnonzero(is_near | ~fits.is_converged)
            if len(doubtful):
                again = self._fit_inside_barrier(columns[doubtful], weights[doubtful])
                for field in fields(NewtonFits):
                    if field.name != "n_steps":
                        getattr(fits, field.name)[doubtful] = getattr(again, field.name)
        return fits

    def neutral(self, weights: Floats) -> Floats:
        """A linear predictor that is the same for all rows, but for the offset."""
        low, high = self.family.bounds
        mean = weights @ self.response / weights.sum()
        if not low < mean < high:
            mean = np.clip(mean, low + _INSIDE_RANGE, high - _INSIDE_RANGE)
        with np.errstate(all="ignore"):
            level = self.family.source.link(np.array([mean]))[0]
        return level + self.offset - np.average(self.offset, weights=weights)

    def effects_at(self, linear: Floats, weights: Floats) -> FixedEffects | None:
        """Any absorbed effects, weighted by the information at a fit."""
        return None

    def leverages(self, columns: Floats, linear: Floats, weights: Floats) -> Floats:
        """The leverages of one model's rows, weighted by the information at its fit."""
        _, information = self.family.working(self.family.mean(linear))
        return weighted_leverages(columns, information * weights)

    def is_at_edge(self, linear: Floats, weights: Floats) -> bool:
        """Whether the link holds one of a fit's means at an end of the range."""
        return bool(self._distances_from_edge(linear[None], weights[None])[0] < _AT_EDGE)

    def _first(self, columns: Floats, weights: Floats, start: Floats) -> tuple[_Iterates, Floats]:
        """The first fits, and the deviance of a constant under each model's weights.

        Each is Fisher's step from `start`, or the projection of a constant where that is better.
        """
        means = self.family.mean(start)[None]
        slopes, information = self.family.working(means)
        information = information * weights
        working_response = start - self.offset + (self.response - means) / slopes
        coefficients, _ = _solve(columns, information, information * working_response)
        first = self._evaluate(self.offset + _combined(coefficients, columns), weights)

        neutral = self.neutral(weights[0])
        scales = weights @ self.family.deviances(self.response, self.family.mean(neutral))
        poor = np.flatnonzero(~(first.deviances <= scales))
        if len(poor):
            coefficients = columns[poor] @ (neutral - self.offset)
            linear = self.offset + _combined(coefficients, columns[poor])
            other = self._evaluate(linear, weights[poor])
            first.accept(poor, other, other.deviances < first.deviances[poor])
        return first, np.nan_to_num(scales, posinf=0)

    def _descend(
        self, columns: Floats, weights: Floats, now: _Iterates, scales: Floats, tolerance: float
    ) -> NewtonFits:
        """Step until each fit converges or is stuck. `scales` are the deviances of a constant."""
        count = len(columns)
        gains = np.full(count, np.inf)
        earlier_gains = np.full(count, np.inf)
        steps = np.zeros(columns.shape[:2])
        is_converged = np.zeros(count, dtype=bool)
        is_separated = np.zeros(count, dtype=bool)
        active = np.flatnonzero(np.isfinite(now.deviances))
        n_steps = 0
        while len(active) and n_steps < MAX_STEPS:
            n_steps += 1
            own_columns = columns
            own_weights = weights
            if len(active) < count:
                own_columns = columns[active]
                own_weights = weights[active]
            steps[active], gains[active] = self._step(own_columns, own_weights, now.means[active])
            changes = _combined(steps[active], own_columns)

            sizes = now.deviances + LEAST_DEVIANCE * scales
            is_done = gains[active] <= tolerance * sizes[active]
            if self.family.kind == "binomial":
                is_done |= now.deviances[active] < _PERFECT_DEVIANCE * scales[active]
            if is_done.any():
                ended = active[is_done]
                is_slow = gains[ended] > _SLOW_RATE * earlier_gains[ended]
                moves = np.abs(changes[is_done]) * (own_weights[is_done] > 0)
                is_moving = moves.max(axis=1) > DIVERGING_STEP
                is_converged[ended] = True
                is_separated[ended] = is_slow & is_moving & self.family.has_fixed_scale
            earlier_gains[active] = gains[active]
            active = active[~is_done]

            stuck = self._advance(now, active, changes[~is_done], weights)
            if len(stuck):
                is_converged[stuck] = gains[stuck] <= ROUNDING_GAIN * sizes[stuck]
                active = np.setdiff1d(active, stuck)
        return NewtonFits(
            now.linear, now.deviances, gains, steps, is_converged, is_separated, n_steps
        )

    def _step(self, columns: Floats, weights: Floats, means: Floats) -> tuple[Floats, Floats]:
        """Newton's steps and their gains."""
        slopes, information = self.family.working(means)
        information = information * weights
        scores = information * (self.response - means) / slopes
        information *= self.family.rough_curvatures(self.response, means)
        return _solve(columns, information, scores)

    def _advance(self, now: _Iterates, models: Ints, changes: Floats, weights: Floats) -> Ints:
        """Move some models by as much of their changes as helps. Returns those that none helps."""
        for _ in range(MAX_HALVINGS):
            if not len(models):
                break
            tried = self._evaluate(now.linear[models] + changes, weights[models])
            helps = tried.deviances < now.deviances[models]
            now.accept(models, tried, helps)
            models = models[~helps]
            changes = changes[~helps] / 2
        return models

    def _evaluate(self, linear: Floats, weights: Floats) -> _Iterates:
        """The deviance is infinite where a mean is out of range."""
        means = self.family.mean(linear)
        if not weights.all():  # a row that is left out may stray from the range
            means = np.where((weights > 0) | ~np.isnan(means), means, self.response.mean())
        deviances = np.einsum("ij,ij->i", self.family.deviances(self.response, means), weights)
        return _Iterates(linear, means, np.nan_to_num(deviances, nan=np.inf, posinf=np.inf))

    def _distances_from_edge(self, linear: Floats, weights: Floats) -> Floats:
        """For each model, that of its nearest mean, relative to that of the mean response."""
        nearest = np.full(len(linear), np.inf)
        for edge in self.family.edges:
            distances = np.abs((self.family.mean(linear) - edge) / (self.response.mean() - edge))
            nearest = np.minimum(nearest, np.where(weights > 0, distances, np.inf).min(axis=1))
        return nearest

    def _fit_inside_barrier(self, columns: Floats, weights: Floats) -> NewtonFits:
        """The maximum over the means that the link allows, which may lie on their edge.

        Newton's steps jam wherever they first touch the edge. Moving the responses that are at the
        edge a little inwards adds a logarithmic barrier to the likelihood, which keeps the maximum
        inside. The maximum is followed as that barrier shrinks.
        """
        is_at_edge = np.isin(self.response, self.family.edges)
        inwards = np.where(is_at_edge, self.response.mean() - self.response, 0)
        moved = replace(self, response=self.response + _BARRIERS[0] * inwards)
        first, scales = moved._first(columns, weights, self.neutral(weights[0]))
        linear = first.linear
        for barrier in _BARRIERS:
            moved = replace(self, response=self.response + barrier * inwards)
            now = moved._evaluate(linear, weights)
            fits = moved._descend(columns, weights, now, scales, TOLERANCE)
            linear = fits.linear
        return replace(fits, deviances=self._evaluate(linear, weights).deviances)


def hessians(columns: Floats, information: Floats) -> Floats:
    """X'WX for each model, with a little added to the diagonal."""
    n_models, n_columns, n_rows = columns.shape
    totals = np.zeros((n_models, n_columns, n_columns))
    for rows in slices(n_rows, _BLOCK_ROWS):
        block = columns[:, :, rows]
        totals += (block * information[:, None, rows]) @ block.transpose(0, 2, 1)
    diagonal = np.arange(n_columns)
    ridges = _RELATIVE_RIDGE * totals[:, diagonal, diagonal] + _ABSOLUTE_RIDGE
    totals[:, diagonal, diagonal] += ridges
    is_finite = np.isfinite(totals).all(axis=(1, 2), keepdims=True)
    return np.where(is_finite, totals, np.eye(n_columns))


def weighted_leverages(columns: Floats, information: Floats) -> Floats:
    """The diagonal of W^½ X (X'WX)^-1 X' W^½, for one model."""
    sizes, axes = np.linalg.eigh(hessians(columns[None], information[None])[0])
    sizes = np.maximum(sizes, _LEAST_EIGENVALUE * sizes.max(initial=0))
    return information * squared_norms((axes / np.sqrt(sizes)).T @ columns)


def _solve(columns: Floats, information: Floats, scores: Floats) -> tuple[Floats, Floats]:
    """For each model, s = (X'WX)^-1 g and g's, where g sums the rows' scores times X."""
    gradients = columns @ scores[:, :, None]
    steps = np.linalg.solve(hessians(columns, information), gradients)
    return steps[:, :, 0], np.einsum("ijk,ijk->i", steps, gradients)


def _combined(coefficients: Floats, columns: Floats) -> Floats:
    """For each model, X b."""
    return (coefficients[:, None] @ columns)[:, 0]
