"""Fitting and cross-validating models and subsets of terms under a family."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special

from ..criteria.table import QUANTITIES, Statistics
from ..linalg.arrays import Floats, Ints, slices
from ..linalg.design import CONSTANT, Columns, Design
from ..linalg.glm import Family, Fits, Newton, hessians
from ..linalg.leave_group_out import leave_group_out
from ..linalg.span import Span
from ..linalg.subsets import Subset
from ..linalg.triangle import Triangle
from ..linalg.validation import std_error_of_mean
from .base import HeldOutLoss
from .scorers import Moves, RefitScorer, neighbours

BATCH_ENTRIES = 2**18
_PARTIALLED = -2  # in place of an obstacle's row: effects were fitted on the group left out
_SEPARATED_DEVIANCE = 1e-6  # for each row; a binary response leaves about 1 otherwise


@dataclass(frozen=True)
class Fitter:
    """The unweighted triangle gives each model its rank, and an orthonormal basis to fit in."""

    design: Design
    newton: Newton
    triangle: Triangle
    unit_columns: Floats

    @classmethod
    def of(cls, design: Design, family: Family, columns: Columns) -> "Fitter":
        triangle = Triangle.of(replace(design, weights=None, centred=False), columns)
        newton = Newton(
            family,
            design.response,
            np.zeros(design.nobs) if design.offset is None else design.offset,
        )
        return cls(
            design,
            newton,
            triangle,
            design.matrix(list(triangle.positions)) / triangle.scales[:, None],
        )

    def basis(self, span: Span) -> Floats:
        return span.inverse.T @ self.unit_columns[span.kept]

    def bases(self, spans: Sequence[Span]) -> Floats:
        stack = np.zeros((len(spans), max(span.rank for span in spans), self.design.nobs))
        for own, span in zip(stack, spans, strict=True):
            np.matmul(span.inverse.T, self.unit_columns[span.kept], out=own[: span.rank])
        return stack

    def fit(self, bases: Floats, start: Floats | None = None, tolerance: float = 1e-12) -> Fits:
        weights = self.design.precisions
        return self.newton.fit(
            bases,
            weights[None],
            self.newton.neutral(weights) if start is None else start,
            tolerance,
        )

    def pearson(self, linear: Floats) -> Floats:
        family = self.newton.family
        means = family.mean(linear)
        return (self.design.response - means) ** 2 / family.variance(means) @ self.design.precisions

    def fails(self, fits: Fits) -> np.ndarray:
        """Complete separation leaves a deviance of 0, which says nothing of new rows."""
        if not self.newton.family.is_binary(self.design):
            return ~fits.is_converged
        is_perfect = fits.deviances < _SEPARATED_DEVIANCE * self.design.precisions.sum()
        return ~fits.is_converged | is_perfect

    def diverging(self, span: Span, step: Floats) -> Columns:
        """The columns that a step mostly moves."""
        names, sizes = list(self.triangle.positions), np.abs(span.inverse[:, : len(step)] @ step)
        sizes = np.nan_to_num(sizes) * [names[position] != CONSTANT for position in span.kept]
        return tuple(
            names[position]
            for position, size in zip(span.kept, sizes, strict=True)
            if size > 0.3 * sizes.max()
        )

    def validated(
        self, criterion: str, model: Columns, base: Columns, basis: Floats, linear: Floats
    ) -> HeldOutLoss:
        family = self.newton.family
        with np.errstate(all="ignore"):
            if criterion == "loocv":
                held, obstacle = self._one_step(basis, linear, self.basis(self.triangle.span(base)))
                held = self._with_strays_refitted(basis, linear, held)
            else:
                held, obstacle = self._refitted(model, base, basis, linear)
            means = family.mean(held)
            if family.edges:  # a prediction beyond an edge is scored at that edge
                means = np.where(np.isnan(means), family.nearest_mean(held), means)
            losses = self.design.precisions * family.deviances(self.design.response, means)
        is_partialled = bool(obstacle == _PARTIALLED or np.isinf(held).any())
        losses = losses[~np.isinf(held)]
        if obstacle >= 0 or not len(losses) or np.isnan(losses).any():
            return HeldOutLoss(np.nan, max(obstacle, -1))
        groups = None
        if criterion == "group_cv":
            groups = self.design.groups
        return HeldOutLoss(
            float(losses.mean()), -1, is_partialled, std_error_of_mean(losses, groups)
        )

    def _with_strays_refitted(self, basis: Floats, linear: Floats, held: Floats) -> Floats:
        """Exact refits for the rows that one step takes out of the link's range."""
        held = held.copy()
        for row in np.flatnonzero(np.isfinite(held) & np.isnan(self.newton.family.mean(held))):
            weights = self.design.precisions.copy()
            weights[row] = 0
            held[row] = self.newton.fit(basis[None], weights[None], linear).linear[0, row]
        return held

    def _one_step(self, basis: Floats, linear: Floats, base: Floats) -> tuple[Floats, int]:
        """Each row's linear predictor after one Newton step without it.

        It is infinite where the base fits the row alone.
        """
        family = self.newton.family
        slopes, information = family.working(means := family.mean(linear))
        information = information * self.design.precisions
        sizes, axes = np.linalg.eigh(hessians(basis[None], information[None])[0])
        rooted = (axes / np.sqrt(np.maximum(sizes, 1e-15 * sizes.max(initial=0)))).T @ basis
        leverages = np.minimum(information * np.einsum("ij,ij->j", rooted, rooted), 1 - 1e-12)
        is_alone, is_partialled = (
            np.einsum("ij,ij->j", own, own) > 1 - 1e-9 for own in (basis, base)
        )
        held = linear - leverages / (1 - leverages) * (self.design.response - means) / slopes
        return np.where(is_partialled, np.inf, held), next(
            iter(np.flatnonzero(is_alone & ~is_partialled).tolist()), -1
        )

    def _refitted(
        self, model: Columns, base: Columns, basis: Floats, linear: Floats
    ) -> tuple[Floats, int]:
        """Each row's linear predictor without its group; and an obstacle, -1 or `_PARTIALLED`."""
        design, groups = self.design, self.design.groups
        assert groups is not None
        alone: list[tuple[Ints, Floats]] = []
        for found in leave_group_out(self.triangle, self.triangle.chains([model], base), groups):
            if (lost := np.isnan(found.residuals[0]).any(axis=1)).any():
                return linear, int(found.rows[lost, 0][0])
            alone += [
                (rows[rows >= 0], own[:, rows >= 0])
                for rows, own in zip(found.rows, found.alone.transpose(1, 0, 2), strict=True)
                if own.any()
            ]
        held = np.empty(design.nobs)
        for part in slices(int(groups.max()) + 1, max(1, BATCH_ENTRIES // max(basis.size, 1))):
            is_out = groups == np.arange(part.start, part.stop)[:, None]
            fits = self.newton.fit(basis[None], design.precisions * ~is_out, linear)
            folds, rows = np.nonzero(is_out)
            held[rows] = np.where(fits.is_converged[folds], fits.linear[folds, rows], np.nan)
        for own, directions in alone:
            held[own] = with_directions(self.newton.family, design.take(own), held[own], directions)
        if alone:
            return held, _PARTIALLED
        return held, -1


def with_directions(family: Family, design: Design, linear: Floats, directions: Floats) -> Floats:
    """The best linear predictor that differs from `linear` along some orthonormal directions."""
    newton, weights = Newton(family, design.response, linear), design.precisions
    return newton.fit(directions[None], weights[None], newton.neutral(weights)).linear[0]


@dataclass(frozen=True)
class GLMScorer(RefitScorer):
    llf_of: Callable[[float, float, int], float]  # from a deviance, a Pearson statistic and a rank
    fitter: Fitter
    saturated: float
    start: Floats | None  # a linear predictor near those of the models to come

    def moves(
        self, subset: Subset, drops: Sequence[int], adds: Sequence[int], last: Moves | None
    ) -> Moves:
        """Each neighbour starts from the fit of the model itself."""
        fitter = self.fitter
        fits = fitter.fit(
            fitter.basis(self.triangle.span(self.terms.model(subset)))[None],
            last.state if last else None,
        )
        start = None if (fitter.fails(fits) | fits.is_separated)[0] else fits.linear[0]
        return replace(
            replace(self, start=start).score(neighbours(subset, drops, adds)), state=start
        )

    def maxima(self, subsets: Sequence[Subset], as_bounds: bool) -> Statistics:
        fitter, design, models = (
            self.fitter,
            self.fitter.design,
            [self.terms.model(subset) for subset in subsets],
        )
        spans, validated = [self.triangle.span(model) for model in models], list[float]()
        ranks, deviances, pearsons = (
            np.array([span.rank for span in spans]),
            np.empty(len(spans)),
            np.zeros(len(spans)),
        )
        for part in slices(
            len(spans), max(1, BATCH_ENTRIES // (design.nobs * max(ranks.max(), 1)))
        ):
            bases = fitter.bases(spans[part])
            fits = fitter.fit(bases, self.start, 1e-5 if as_bounds else 1e-12)
            if as_bounds:
                deviances[part] = np.where(
                    fits.is_converged, np.maximum(fits.deviances - 5 * fits.gains, 0), 0
                )
                continue
            deviances[part] = np.where(fitter.fails(fits), np.nan, fits.deviances)
            pearsons[part] = (
                0 if fitter.newton.family.has_fixed_scale else fitter.pearson(fits.linear)
            )
            for model, basis, rank, linear in zip(
                models[part], bases, ranks[part], fits.linear, strict=True
            ):
                if QUANTITIES[self.criterion].cross_validated:
                    validated.append(
                        fitter.validated(
                            self.criterion, model, self.terms.base, basis[:rank], linear
                        ).loss
                    )
        if fitter.newton.family.has_fixed_scale or QUANTITIES[self.criterion].scale != "likelihood":
            llf = self.saturated - deviances / 2
        elif as_bounds:
            llf = np.array([self._highest_llf(deviance) for deviance in deviances])
        else:
            llf = np.array(
                [self.llf_of(*own) for own in zip(deviances, pearsons, ranks, strict=True)]
            )
        found = replace(self.statistics, n_params=ranks, deviance=deviances, given_llf=llf)
        if validated:
            return replace(found, **{self.criterion: np.array(validated) + 0 * deviances})
        return found

    def _highest_llf(self, deviance: float) -> float:
        """At any scale. The Pearson estimate can be better for a smaller model, but not the maximum."""
        design, family = self.fitter.design, self.fitter.newton.family
        if not deviance > 0:
            return np.inf
        scale = deviance / design.nobs
        if family.kind == "gamma":
            shapes, counts = np.unique(design.precisions, return_counts=True)

            def excess(own: float) -> float:
                return float(
                    2 * counts @ (shapes * (np.log(shapes / own) - special.digamma(shapes / own)))
                    - deviance
                )

            scale = (
                optimize.brentq(excess, scale / 2.1, scale * 1.1)
                if scale > 1e-6 * shapes.max()
                else scale
            )
        return (
            family.saturated_llf(design.response, design.weights, None, scale)
            - deviance / scale / 2
            + 1e-6
        )
