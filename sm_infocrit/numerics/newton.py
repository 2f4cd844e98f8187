"""Maximum likelihood for several generalized linear models at once, by Newton steps that are halved until they help."""

from dataclasses import dataclass

import numpy as np

from .arrays import Bools, Floats, slices
from .families import Family

MAX_STEPS = 100
_TOLERANCE = 1e-12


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
        mean = np.clip(
            weights @ self.response / weights.sum(),
            self.family.bounds[0] + 1e-8,
            self.family.bounds[1] - 1e-8,
        )
        with np.errstate(all="ignore"):
            level = self.family.source.link(np.array([mean]))[0]
        return level + self.offset - np.average(self.offset, weights=weights)

    def fit(
        self, columns: Floats, weights: Floats, start: Floats, tolerance: float = _TOLERANCE
    ) -> Fits:
        """`columns` is by model, column and row; each model's are orthonormal or zero.

        Models may share their columns or their `weights`. `start` is any linear predictor, such as a neighbour's.
        """
        count, nobs = max(len(columns), len(weights)), len(self.response)
        columns, weights = (
            np.broadcast_to(columns, (count, *columns.shape[1:])),
            np.broadcast_to(weights, (count, nobs)),
        )
        with np.errstate(all="ignore"):
            linear, means, deviances, scale = self._first(columns, weights, start)
            gains, earlier, steps = (
                np.full(count, np.inf),
                np.full(count, np.inf),
                np.zeros(columns.shape[:2]),
            )
            is_converged, is_separated = np.zeros(count, dtype=bool), np.zeros(count, dtype=bool)
            active = np.flatnonzero(np.isfinite(deviances))
            n_steps = 0
            while len(active) and n_steps < MAX_STEPS:
                n_steps += 1
                own, prior = (
                    values if len(active) == count else values[active]
                    for values in (columns, weights)
                )
                steps[active], gains[active] = self._step(own, prior, means[active])
                change, floor = (
                    (steps[active, None] @ own)[:, 0],
                    deviances[active] + 1e-6 * scale[active],
                )
                is_perfect = (deviances[active] < 1e-9 * scale[active]) & (
                    self.family.kind == "binomial"
                )
                is_done = (gains[active] <= tolerance * floor) | is_perfect
                if is_done.any():
                    ended = active[is_done]
                    is_slow = gains[ended] > 0.1 * earlier[ended]
                    is_moving = (np.abs(change[is_done]) * (prior[is_done] > 0)).max(axis=1) > 0.05
                    is_converged[ended], is_separated[ended] = (
                        True,
                        is_slow & is_moving & self.family.has_fixed_scale,
                    )
                earlier[active] = gains[active]
                active, change = active[~is_done], change[~is_done]
                stuck = self._advance(active, change, weights, linear, means, deviances)
                is_converged[stuck] = gains[stuck] <= 1e-8 * (
                    deviances[stuck] + 1e-6 * scale[stuck]
                )  # rounding
                active = np.setdiff1d(active, stuck) if len(stuck) else active
        return Fits(linear, deviances, gains, steps, is_converged, is_separated, n_steps)

    def _first(
        self, columns: Floats, weights: Floats, start: Floats
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """The step from `start`, or the projection of the neutral predictor where that is better; and its deviance."""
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
        """Newton's step, or Fisher's coefficients from a `start`; and the fall in deviance that a step predicts."""
        slopes, information = self.family.working(means)
        information = information * weights
        working = (self.response - means) / slopes + (0 if start is None else start)
        gradients = (columns @ (information * working)[:, :, None])[:, :, 0]
        information *= self.family.curvature(self.response, means) if start is None else 1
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
