"""Fitting and cross-validating models under a family."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..linalg.arrays import Bools, Floats, Ints, slices, squared_norms
from ..linalg.design import CONSTANT, Columns, Design, Linearisation
from ..linalg.effects import AbsorbedFactor, FixedEffects
from ..linalg.family import Family
from ..linalg.glm import TOLERANCE, Newton, NewtonFits, hessians
from ..linalg.leave_group_out import leave_group_out
from ..linalg.leave_one_out import ZERO_ONE_MINUS_H, effect_leverages
from ..linalg.poisson import AbsorbedNewton
from ..linalg.span import Span
from ..linalg.triangle import Triangle
from ..linalg.validation import held_out_residuals, std_error_of_mean
from .base import HeldOutLoss

_BATCH_ENTRIES = 2**18  # of the models fitted together, which then stay in cache
_SEPARATED_DEVIANCE = 1e-6  # for each row; a binary response leaves about 1 otherwise
_EXACT = 1e-7  # times the mean response; separation brings a mean nearer to its response than this
_DIVERGING_SHARE = 0.3  # of the largest move of a coefficient, for a column to be named with it
_LARGEST_LEVERAGE = 1 - 1e-12
_LEAST_DIRECTION = 1e-6  # what is left of a unit vector; effects keep only half the digits

# A row or a group is left out by one Newton step. That takes the information as fixed, so it is
# trusted only if it changes the log of no row's variance or slope by more than this.
_TRUSTED_CHANGE = 0.02
# The others are refitted, the worst first: at least this many, and more within a budget of rows.
# So few groups are all refitted.
_FEWEST_REFITS = 20
_REFITTED_ROWS = 10_000
_SLIGHT_SHARE = 0.005  # of the deviance; a row whose step adds less to its loss keeps that step


@dataclass(frozen=True)
class GLMSolver:
    """Fits any of some columns of a design.

    The unweighted triangle gives each model its rank, and an orthonormal basis to fit in.
    """

    design: Design
    newton: Newton
    triangle: Triangle
    unit_columns: Floats  # the triangle's, on all rows

    @classmethod
    def of(cls, design: Design, family: Family, columns: Columns) -> "GLMSolver":
        offset = design.offset
        if offset is None:
            offset = np.zeros(design.nobs)
        unweighted = replace(design, weights=None, centred=False)
        newton = Newton(family, design.response, offset)
        if design.effects:
            newton = AbsorbedNewton(family, design.response, offset, design.effects)
            if design.weights is not None:
                unweighted = replace(unweighted, effects=design.effects.reweighted(None))
        triangle = Triangle.of(unweighted, columns)
        unit_columns = triangle.rows.take(slice(None))[:-1]
        unit_columns /= triangle.scales[:, None]
        return cls(design, newton, triangle, unit_columns)

    @property
    def family(self) -> Family:
        return self.newton.family

    def basis(self, span: Span) -> Floats:
        """Orthonormal on the rows, with a vector in each row."""
        return span.inverse.T @ self.unit_columns[span.kept]

    def bases(self, spans: Sequence[Span]) -> Floats:
        """Several, padded with zeros to the largest rank."""
        stack = np.zeros((len(spans), max(span.rank for span in spans), self.design.nobs))
        for basis, span in zip(stack, spans, strict=True):
            np.matmul(span.inverse.T, self.unit_columns[span.kept], out=basis[: span.rank])
        return stack

    def fit(
        self, bases: Floats, start: Floats | None = None, tolerance: float = TOLERANCE
    ) -> NewtonFits:
        weights = self.design.precisions
        if start is None:
            start = self.newton.neutral(weights)
        return self.newton.fit(bases, weights[None], start, tolerance)

    # What a fit shows

    def fails(self, fits: NewtonFits) -> Bools:
        """Complete separation leaves a deviance of 0, which says nothing of new rows."""
        if not self.family.is_binary(self.design):
            return ~fits.is_converged
        is_perfect = fits.deviances < _SEPARATED_DEVIANCE * self.design.precisions.sum()
        return ~fits.is_converged | is_perfect

    def pearson(self, linear: Floats) -> Floats:
        """Pearson's statistic, for one linear predictor or several."""
        means = self.family.mean(linear)
        squares = (self.design.response - means) ** 2 / self.family.variance(means)
        return squares @ self.design.precisions

    def separated(self, fits: NewtonFits) -> Ints:
        """The rows that separation fits exactly in the first fit, at an end of the range."""
        if not (fits.is_separated[0] or self.design.effects):
            return np.zeros(0, dtype=int)
        response = self.design.response
        errors = np.abs(self.family.mean(fits.linear[0]) - response)
        is_exact = errors < _EXACT * np.abs(response).mean()
        return np.flatnonzero(is_exact & np.isin(response, self.family.bounds))

    def free_df(self, basis: Floats, fits: NewtonFits) -> int:
        """The first fit's residual degrees of freedom, without those of its separated rows.

        Such rows have no residuals, so counting them would hide overdispersion.
        """
        df_resid = self.design.nobs - len(basis) - self.triangle.absorbed_rank
        separated = self.separated(fits)
        if not len(separated):
            return df_resid
        leverages = self.newton.leverages(basis, fits.linear[0], self.design.precisions)
        return int(df_resid - round(np.sum(1 - leverages[separated])))

    def diverging(self, span: Span, step: Floats) -> Columns:
        """The columns whose coefficients a step mostly moves, other than the constant."""
        all_columns = list(self.triangle.positions)
        columns = [all_columns[position] for position in span.kept]
        moves = np.nan_to_num(np.abs(span.inverse[:, : len(step)] @ step))
        if CONSTANT in columns:
            moves[columns.index(CONSTANT)] = 0
        is_large = moves > _DIVERGING_SHARE * moves.max(initial=0)
        return tuple(columns[j] for j in np.flatnonzero(is_large))

    def linearised(self, basis: Floats | None, linear: Floats) -> Design:
        """The weighted least-squares problem of the next Newton step from a linear predictor.

        `basis` is that of the model whose maximum it is, if it is one.
        """
        design = self.design
        means = self.family.mean(linear)
        slopes, information = self.family.working(means)
        weights: Floats = information * design.precisions
        residuals = (design.response - means) / slopes
        is_at_edge = self.newton.is_at_edge(linear, design.precisions)
        if is_at_edge and basis is not None:
            # On an edge the score is not zero, and least squares would take one step across it.
            hessian = hessians(basis[None], weights[None])[0]
            residuals -= np.linalg.solve(hessian, basis @ (weights * residuals)) @ basis
        effects = self.newton.effects_at(linear, design.precisions)
        if effects and effects.root_weights is not None:
            weights = effects.root_weights**2  # the same, but for rounding

        def refit(groups: Ints, held_residuals: Floats) -> Iterator[tuple[int, Floats]]:
            assert basis is not None
            roots = np.sqrt(weights)
            held = linear + residuals - held_residuals / roots
            for group, without in self._refits(basis, linear, held, groups):
                if np.isfinite(without).all():
                    yield group, roots * (linear - without)

        return replace(
            design,
            response=linear - self.newton.offset + residuals,
            weights=weights,
            effects=effects,
            trials=None,
            linearisation=Linearisation(
                original=design,
                linear=linear,
                curvatures=self.family.exact_curvatures(design.response, means),
                is_at_edge=is_at_edge,
                refit=None if basis is None else refit,
            ),
        )

    # Cross-validation

    def validated(
        self, criterion: str, model: Columns, base: Columns, basis: Floats, linear: Floats
    ) -> HeldOutLoss:
        """The "loocv" or "group_cv" of a model, from its basis and its fit."""
        with np.errstate(all="ignore"):
            if criterion == "loocv":
                return self._by_row(base, basis, linear)
            return self._by_group(model, base, basis, linear)

    def _by_row(self, base: Columns, basis: Floats, linear: Floats) -> HeldOutLoss:
        """Without a row of leverage h, one Newton step moves it by h / (1 - h) working residuals.

        A row that the base fits alone is not scored.
        """
        is_scored = ~self._fits_alone(self.basis(self.triangle.span(base)))
        unpredicted = np.flatnonzero(self._fits_alone(basis) & is_scored)
        if len(unpredicted):
            return HeldOutLoss(np.nan, int(unpredicted[0]))

        weights = self.design.precisions
        means = self.family.mean(linear)
        slopes, _ = self.family.working(means)
        leverages = np.minimum(self.newton.leverages(basis, linear, weights), _LARGEST_LEVERAGE)
        held = linear - leverages / (1 - leverages) * (self.design.response - means) / slopes
        losses = self._losses(linear)
        is_slight = self._losses(held) - losses < _SLIGHT_SHARE * losses.sum()
        at_stake = np.where(is_scored & ~is_slight, held, linear)
        for row, without in self._refits(basis, linear, at_stake, np.arange(len(held))):
            # The only event of a level would be predicted infinitely badly, so it keeps its step.
            if not self._is_at_bound(self.family.mean(without[row])):
                held[row] = without[row]
        return _mean_loss(self._losses(held)[is_scored], None, not is_scored.all())

    def _is_at_bound(self, mean: Floats) -> bool:
        """Whether a mean is where only separation takes it."""
        distances = np.abs(mean - np.array(self.family.bounds))
        return (
            not self.family.edges and distances.min() < _EXACT * np.abs(self.design.response).mean()
        )

    def _fits_alone(self, basis: Floats) -> Bools:
        return np.asarray(self._effect_leverages + squared_norms(basis) > 1 - ZERO_ONE_MINUS_H)

    @cached_property
    def _effect_leverages(self) -> Floats | float:
        return effect_leverages(self.triangle.design.effects, slice(None))

    def _by_group(
        self, model: Columns, base: Columns, basis: Floats, linear: Floats
    ) -> HeldOutLoss:
        """What the base fits inside one group alone is estimated on that group when it is out."""
        groups = self.design.groups
        assert groups is not None
        alone: list[tuple[Ints, Floats]] = []  # the rows of a group, and such directions in them
        for found in leave_group_out(self.triangle, self.triangle.chains([model], base), groups):
            has_lost_rank = np.isnan(found.residuals[0]).any(axis=1)
            if has_lost_rank.any():
                return HeldOutLoss(np.nan, int(found.rows[has_lost_rank, 0][0]))
            for j in np.flatnonzero(found.alone.any(axis=(0, 2))):
                is_present = found.rows[j] >= 0
                alone.append((found.rows[j, is_present], found.alone[:, j, is_present]))

        held = self._after_one_step(model, base, basis, linear, groups)
        for group, without in self._refits(basis, linear, held, groups):
            held[groups == group] = without[groups == group]
        factors = self._factors_of_one_group
        if factors:
            held = with_own_terms(self.family, self.design, held, factors)
        observed = replace(self.design, effects=None)
        for rows, directions in alone:
            own_factors = [factor.take(rows) for factor in factors]
            held[rows] = with_own_terms(
                self.family, observed.take(rows), held[rows], own_factors, directions
            )
        return _mean_loss(self._losses(held), groups, bool(alone or factors))

    def _refits(
        self, basis: Floats, linear: Floats, held: Floats, units: Ints
    ) -> Iterator[tuple[int, Floats]]:
        """The rows or groups that one step cannot be trusted for, each with the fit without it.

        `held` has each row's linear predictor after the step that leaves out its unit. A fit that
        does not converge is NaN.
        """
        design = self.design
        before = self.family.mean(linear)
        after = self.family.mean(held)
        with np.errstate(all="ignore"):
            of_variances = self.family.variance(after) / self.family.variance(before)
            of_slopes = self.family.working(after)[0] / self.family.working(before)[0]
            by_row = np.maximum(np.abs(np.log(of_variances)), np.abs(np.log(of_slopes)))
        if len(units) == units.max() + 1:
            changes = np.nan_to_num(by_row, nan=np.inf)
        else:
            changes = np.zeros(units.max() + 1)
            np.maximum.at(changes, units, np.nan_to_num(by_row, nan=np.inf))
        doubtful = np.flatnonzero((changes > _TRUSTED_CHANGE) | (len(changes) <= _FEWEST_REFITS))
        doubtful = doubtful[np.argsort(-changes[doubtful], kind="stable")]
        doubtful = doubtful[: max(_FEWEST_REFITS, _REFITTED_ROWS // design.nobs)]

        for part in slices(len(doubtful), max(1, _BATCH_ENTRIES // max(basis.size, design.nobs))):
            is_out = units == doubtful[part, None]
            fits = self.newton.fit(basis[None], design.precisions * ~is_out, linear)
            fits.linear[~fits.is_converged] = np.nan
            yield from zip(doubtful[part].tolist(), fits.linear, strict=True)

    def _after_one_step(
        self, model: Columns, base: Columns, basis: Floats, linear: Floats, groups: Ints
    ) -> Floats:
        """A Newton step is least squares, which leaves each group out without a refit."""
        linearised = self.linearised(basis, linear)
        triangle = Triangle.of(linearised, (*base, *model))
        (residuals,) = held_out_residuals(triangle, triangle.chains([model], base), groups)
        return self.newton.offset + linearised.response - residuals / np.sqrt(linearised.precisions)

    @cached_property
    def _factors_of_one_group(self) -> list[AbsorbedFactor]:
        """The absorbed levels whose counts are all in one group, on the rows of that group.

        The other groups would put their effects at minus infinity, or know nothing of them.
        """
        effects = self.design.effects
        groups = self.design.groups
        if not effects or groups is None:
            return []
        has_count = self.design.response > 0
        factors = []
        for j, codes in zip(effects.used, effects.codes, strict=True):
            home = np.zeros(
                codes.max() + 1, dtype=int
            )  # a group of each level, with a count if any
            home[codes] = groups
            home[codes[has_count]] = groups[has_count]
            is_at_home = home[codes] == groups
            is_spread = np.bincount(codes, has_count & ~is_at_home) > 0
            is_own = is_at_home & ~is_spread[codes]
            factor = effects.factors[j]
            if is_own.all():
                factors.append(factor)
            elif is_own.any():
                levels = np.where(is_own, codes + 1, 0)
                factors.append(
                    replace(factor, levels=levels, regressors=factor.regressors * is_own)
                )
        return factors

    def _losses(self, held: Floats) -> Floats:
        means = self.family.mean(held)
        if self.family.edges:  # a prediction beyond an edge is scored at that edge
            means = np.where(np.isnan(means), self.family.nearest_mean(held), means)
        return self.family.losses(self.design, means)


def _mean_loss(losses: Floats, groups: Ints | None, is_partialled: bool) -> HeldOutLoss:
    if not len(losses) or np.isnan(losses).any():
        return HeldOutLoss(np.nan)
    return HeldOutLoss(float(losses.mean()), -1, is_partialled, std_error_of_mean(losses, groups))


def with_own_terms(
    family: Family,
    design: Design,
    linear: Floats,
    factors: Sequence[AbsorbedFactor],
    directions: Floats | None = None,
) -> Floats:
    """The best linear predictor that differs from `linear` by some effects and directions.

    The directions are orthonormal. Only a Poisson model can have `factors`.
    """
    weights = design.precisions
    if directions is None:
        directions = np.empty((0, design.nobs))
    if not factors:
        newton = Newton(family, design.response, linear)
        return newton.fit(directions[None], weights[None], newton.neutral(weights)).linear[0]

    effects = FixedEffects.of(factors, None)
    if len(directions):
        directions = orthonormal_rows(effects.residual(directions.T))
    newton = AbsorbedNewton(family, design.response, linear, effects)
    return newton.fit(directions[None], weights[None], linear).linear[0]


def orthonormal_rows(vectors: Floats) -> Floats:
    """A basis for some columns of length at most 1, without those that are rounding error."""
    basis, sizes, _ = np.linalg.svd(vectors, full_matrices=False)
    return np.asarray(basis[:, sizes > _LEAST_DIRECTION].T)


def sound_start(solver: GLMSolver, fits: NewtonFits) -> Floats | None:
    """The first fit's linear predictor, unless it would be a poor start for other models."""
    return None if solver.fails(fits)[0] or fits.is_separated[0] else np.asarray(fits.linear[0])
