"""Families and links as arrays, and maximum likelihood by Newton steps."""

from dataclasses import dataclass, fields, replace

import numpy as np

from .arrays import Bools, Floats, slices
from .family import KINDS, Family  # noqa: F401

MAX_STEPS = 100
_TOLERANCE = 1e-12
# Distances from the edge of a link, relative to that of the mean response. A fit that comes nearer
# than the first may be jammed. The barriers then bring it to within about the last of them.
_NEAR_EDGE = 1e-3
_BARRIERS = np.logspace(-1, -8, 8)
_AT_EDGE = 1e-6
# Shares of the deviance of a constant: the least that a gain is measured against, and an exact fit.
_LEAST_DEVIANCE = 1e-6
_PERFECT_DEVIANCE = 1e-9
_ROUNDING_GAIN = 1e-8  # of the deviance; rounding may hide so small a gain from every step
# Under separation each gain is about 1/e of the last, and each step moves some rows by about 1.
_SLOW_RATE = 0.1
_DIVERGING_STEP = 0.05


@dataclass(frozen=True)
class Fits:
    """An entry or a row for each model."""

    linear: Floats
    deviances: Floats
    gains: Floats  # what the next step would take off the deviance
    steps: Floats  # that step, in the model's columns
    is_converged: Bools
    is_separated: Bools  # the deviance has converged, but some coefficients run off to infinity
    n_steps: int  # of the slowest


@dataclass(frozen=True)
class Newton:
    family: Family
    response: Floats
    offset: Floats

    def neutral(self, weights: Floats) -> Floats:
        """A linear predictor that is the same for all rows, but for the offset."""
        low, high = self.family.bounds
        mean = weights @ self.response / weights.sum()
        if not low < mean < high:
            mean = np.clip(mean, low + 1e-8, high - 1e-8)
        with np.errstate(all="ignore"):
            level = self.family.source.link(np.array([mean]))[0]
        return level + self.offset - np.average(self.offset, weights=weights)

    def fit(
        self, columns: Floats, weights: Floats, start: Floats, tolerance: float = _TOLERANCE
    ) -> Fits:
        """`columns` is by model, column and row; each model's are orthonormal or zero.

        Models may share their columns or their `weights`. `start` is any linear predictor, such
        as a neighbour's.
        """
        count = max(len(columns), len(weights))
        columns = np.broadcast_to(columns, (count, *columns.shape[1:]))
        weights = np.broadcast_to(weights, (count, len(self.response)))
        with np.errstate(all="ignore"):
            if not self.family.edges:
                return self._descend(
                    columns, weights, *self._first(columns, weights, start), tolerance
                )
            fits = self._descend(
                columns, weights, *self._first(columns, weights, start), _TOLERANCE
            )
            is_near = self._distances_from_edge(fits.linear, weights) < _NEAR_EDGE
            doubtful = np.flatnonzero(is_near | ~fits.is_converged)
            if len(doubtful):
                again = self._fit_inside_barrier(columns[doubtful], weights[doubtful])
                for field in fields(Fits):
                    if field.name != "n_steps":
                        getattr(fits, field.name)[doubtful] = getattr(again, field.name)
        return fits

    def is_at_edge(self, linear: Floats, weights: Floats) -> bool:
        """Whether the link holds one of a fit's means at an end of the range."""
        return bool(self._distances_from_edge(linear[None], weights[None])[0] < _AT_EDGE)

    def _distances_from_edge(self, linear: Floats, weights: Floats) -> Floats:
        """For each model, that of its nearest mean, relative to that of the mean response."""
        nearest = np.full(len(linear), np.inf)
        for edge in self.family.edges:
            distances = np.abs((self.family.mean(linear) - edge) / (self.response.mean() - edge))
            nearest = np.minimum(nearest, np.where(weights > 0, distances, np.inf).min(axis=1))
        return nearest

    def _fit_inside_barrier(self, columns: Floats, weights: Floats) -> Fits:
        """The maximum over the means that the link allows, which may lie on their edge.

        Newton's steps jam wherever they first touch the edge. Moving the responses that are at the
        edge a little inwards adds a logarithmic barrier to the likelihood, which keeps the maximum
        inside. The maximum is followed as that barrier shrinks.
        """
        inwards = np.where(
            np.isin(self.response, self.family.edges), self.response.mean() - self.response, 0
        )
        moved = replace(self, response=self.response + _BARRIERS[0] * inwards)
        linear, _, _, scale = moved._first(columns, weights, self.neutral(weights[0]))
        for barrier in _BARRIERS:
            moved = replace(self, response=self.response + barrier * inwards)
            means, deviances = moved._evaluate(linear, weights)
            fits = moved._descend(columns, weights, linear, means, deviances, scale, _TOLERANCE)
            linear = fits.linear
        deviances = self._evaluate(linear, weights)[1]
        return replace(fits, deviances=deviances)

    def _descend(
        self,
        columns: Floats,
        weights: Floats,
        linear: Floats,
        means: Floats,
        deviances: Floats,
        scale: Floats,
        tolerance: float,
    ) -> Fits:
        """Steps from some fits, which change in place. `scale` is the deviance of a constant."""
        count = len(columns)
        gains = np.full(count, np.inf)
        earlier_gains = np.full(count, np.inf)
        steps = np.zeros(columns.shape[:2])
        is_converged = np.zeros(count, dtype=bool)
        is_separated = np.zeros(count, dtype=bool)
        active = np.flatnonzero(np.isfinite(deviances))
        n_steps = 0
        while len(active) and n_steps < MAX_STEPS:
            n_steps += 1
            own_columns = columns
            own_weights = weights
            if len(active) < count:
                own_columns = columns[active]
                own_weights = weights[active]
            steps[active], gains[active] = self._step(own_columns, own_weights, means[active])
            change = (steps[active, None] @ own_columns)[:, 0]
            size = deviances + _LEAST_DEVIANCE * scale
            is_done = gains[active] <= tolerance * size[active]
            if self.family.kind == "binomial":
                is_done |= deviances[active] < _PERFECT_DEVIANCE * scale[active]
            if is_done.any():
                ended = active[is_done]
                is_slow = gains[ended] > _SLOW_RATE * earlier_gains[ended]
                moves = np.abs(change[is_done]) * (own_weights[is_done] > 0)
                is_moving = moves.max(axis=1) > _DIVERGING_STEP
                is_converged[ended] = True
                is_separated[ended] = is_slow & is_moving & self.family.has_fixed_scale
            earlier_gains[active] = gains[active]
            active = active[~is_done]
            stuck = self._advance(active, change[~is_done], weights, linear, means, deviances)
            if len(stuck):
                is_converged[stuck] = gains[stuck] <= _ROUNDING_GAIN * size[stuck]
                active = np.setdiff1d(active, stuck)
        return Fits(linear, deviances, gains, steps, is_converged, is_separated, n_steps)

    def _first(
        self, columns: Floats, weights: Floats, start: Floats
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """The first linear predictors, their means and deviances, and a constant's deviance.

        Each is the step from `start`, or the neutral predictor's projection where that is better.
        """
        neutral = self.neutral(weights[0])
        means = self.family.mean(start)[None]
        linear = (
            self.offset
            + (self._step(columns, weights, means, start - self.offset)[0][:, None] @ columns)[:, 0]
        )
        means, deviances = self._evaluate(linear, weights)
        scale = weights @ self.family.deviances(self.response, self.family.mean(neutral))
        if len(poor := np.flatnonzero(~(deviances <= scale))):
            own = columns[poor]
            other = self.offset + ((own @ (neutral - self.offset))[:, None] @ own)[:, 0]
            other_means, other_deviances = self._evaluate(other, weights[poor])
            is_better = other_deviances < deviances[poor]
            better = poor[is_better]
            linear[better], means[better], deviances[better] = (
                other[is_better],
                other_means[is_better],
                other_deviances[is_better],
            )
        return linear, means, deviances, np.nan_to_num(scale, posinf=0)

    def _step(
        self, columns: Floats, weights: Floats, means: Floats, start: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Newton's step, or Fisher's coefficients from a `start`; and the gain predicted."""
        slopes, information = self.family.working(means)
        information = information * weights
        working = (self.response - means) / slopes + (0 if start is None else start)
        gradients = (columns @ (information * working)[:, :, None])[:, :, 0]
        information *= self.family.rough_curvatures(self.response, means) if start is None else 1
        steps = np.linalg.solve(hessians(columns, information), gradients[:, :, None])[:, :, 0]
        return steps, np.einsum("ij,ij->i", steps, gradients)

    def _evaluate(self, linear: Floats, weights: Floats) -> tuple[Floats, Floats]:
        means = self.family.mean(linear)
        if not weights.all():  # a row that is left out may stray from the range
            means = np.where((weights > 0) | ~np.isnan(means), means, self.response.mean())
        return means, np.nan_to_num(
            np.einsum("ij,ij->i", self.family.deviances(self.response, means), weights),
            nan=np.inf,
            posinf=np.inf,
        )

    def _advance(
        self,
        models: np.ndarray,
        change: Floats,
        weights: Floats,
        linear: Floats,
        means: Floats,
        deviances: Floats,
    ) -> np.ndarray:
        """Moves some models in place, and returns those that no step helps."""
        for _ in range(30):
            if not len(models):
                break
            tried = linear[models] + change
            tried_means, tried_deviances = self._evaluate(tried, weights[models])
            helps = tried_deviances < deviances[models]
            moved = models[helps]
            linear[moved], means[moved], deviances[moved] = (
                tried[helps],
                tried_means[helps],
                tried_deviances[helps],
            )
            models, change = models[~helps], change[~helps] / 2
        return models


def hessians(columns: Floats, information: Floats) -> Floats:
    """With a little on the diagonal, for columns that are zero or that no row informs on."""
    total = np.zeros((*columns.shape[:2], columns.shape[1]))
    for rows in slices(columns.shape[2], 4096):
        total += (columns[:, :, rows] * information[:, None, rows]) @ columns[:, :, rows].transpose(
            0, 2, 1
        )
    diagonal = np.arange(columns.shape[1])
    total[:, diagonal, diagonal] += 1e-14 * total[:, diagonal, diagonal] + 1e-200
    return np.where(
        np.isfinite(total).all(axis=(1, 2), keepdims=True), total, np.eye(len(diagonal))
    )
