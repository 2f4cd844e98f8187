"""Scoring subsets of terms under a likelihood that is maximised by iteration."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import optimize, special

from ...criteria.table import QUANTITIES, Statistics
from ...likelihoods.ar1 import AR1, ar1_maxima
from ...likelihoods.base import Candidates, Likelihood
from ...likelihoods.glm import GLM
from ...likelihoods.glm_fits import GLMSolver, sound_start
from ...linalg.arrays import Floats, Ints, slices
from ...linalg.autoregression import Profile
from ...linalg.design import Design
from .columns import Subset, TermColumns
from .scorers import SubsetScorer, SubsetScores, neighbours

_BATCH_ENTRIES = 2**18  # of the models fitted together, which then stay in cache
_MOST_COLUMNS_FOR_DISPERSION = 0.8  # as a share of the rows; more leave too few residuals
# A lower bound needs no exact fit: a loose one, less a multiple of its last gain, will do.
_BOUND_TOLERANCE = 1e-5
_BOUND_GAINS = 5
_LLF_ROUNDING = 1e-6
_NEARLY_NORMAL = 1e-6  # a gamma's scale, below which its estimate is the mean deviance


@dataclass(frozen=True)
class RefitScorer(SubsetScorer):
    """For a likelihood that must maximise each subset by iteration."""

    is_full_rank: bool  # the whole formula is

    most_exact = 32
    most_small = 200_000

    @abstractmethod
    def maxima(self, subsets: Sequence[Subset], as_bounds: bool) -> Statistics:
        """The scorer's `statistics`, with each subset's parameters, deviance and likelihood.

        A deviance is NaN where the fit failed. With `as_bounds`, the deviance and the likelihood
        need only be such that no smaller subset can better them.
        """

    def score(self, subsets: Sequence[Subset]) -> SubsetScores:
        found = self.maxima(subsets, as_bounds=False)
        losses = found.losses(self.criterion, **self.terms.counts(subsets))
        return SubsetScores(found.n_params, found.deviance, losses)

    def lower_bounds(self, subsets: Sequence[Subset]) -> list[Floats]:
        """A subset fits no better than its superset, and pays at least for the terms fixed."""
        found = self.maxima(subsets, as_bounds=True)
        lengths = np.array([len(subset) + 1 for subset in subsets])
        starts = np.cumsum(lengths)[:-1]
        deviances = np.repeat(found.deviance, lengths)
        if QUANTITIES[self.criterion].cross_validated:
            return np.split(deviances / found.nobs, starts)

        n_params = []
        for total, subset in zip(found.n_params, subsets, strict=True):
            n_params.append(total - self._ranks_after(subset))
        best_case = replace(
            found,
            n_params=np.concatenate(n_params),
            deviance=deviances,
            given_llf=np.repeat(found.given_llf, lengths),
        )
        return self._bounds_from(best_case, subsets)

    def _ranks_after(self, subset: Subset) -> Ints:
        """Entry j: the rank that the terms from the jth on add."""
        if self.is_full_rank:
            ranks = np.cumsum([0, *(len(self.terms.columns[term]) for term in subset)])
        else:
            prefixes = [self.terms.columns_of(subset[:length]) for length in range(len(subset) + 1)]
            ranks = self.triangle.n_params(self.triangle.chains(prefixes))
        return np.asarray(ranks[-1] - ranks)


@dataclass(frozen=True)
class AR1Scorer(RefitScorer):
    profile: Profile

    @classmethod
    def of(cls, likelihood: AR1, design: Design, terms: TermColumns, criterion: str) -> "AR1Scorer":
        profile = Profile.of(design, terms.whole)
        statistics = Statistics(design.nobs, dk_params=likelihood.dk_params, **terms.n_searched)
        is_full_rank = profile.triangle.span(terms.whole).rank == len(terms.whole)
        return cls(terms, criterion, statistics, profile.triangle, is_full_rank, profile)

    def maxima(self, subsets: Sequence[Subset], as_bounds: bool) -> Statistics:
        found = ar1_maxima(self.profile, [self.terms.columns_of(subset) for subset in subsets])
        return replace(
            self.statistics, n_params=found.n_params, deviance=found.deviance, given_llf=found.llf
        )


@dataclass(frozen=True)
class GLMScorer(RefitScorer):
    llf_of: Callable[[float, float, int], float]  # from a deviance, a Pearson statistic and a rank
    solver: GLMSolver
    saturated: float  # the log-likelihood of an exact fit, where the scale is fixed
    start: Floats | None  # a linear predictor near those of the models to come

    @classmethod
    def of(cls, likelihood: GLM, design: Design, terms: TermColumns, criterion: str) -> "GLMScorer":
        solver = GLMSolver.of(design, likelihood.family, terms.whole)
        saturated = likelihood.saturated(design)
        span = solver.triangle.span(terms.columns_of(terms.largest))
        start = None
        if 2 * span.rank < design.nobs:  # a wider model is likely to separate the response
            start = sound_start(solver, solver.fit(solver.basis(span)[None]))
        return cls(
            terms=terms,
            criterion=criterion,
            statistics=replace(
                _statistics_of_search(likelihood, design, terms), **terms.n_searched
            ),
            triangle=solver.triangle,
            is_full_rank=solver.triangle.span(terms.whole).rank == len(terms.whole),
            llf_of=partial(likelihood.llf, design, saturated),
            solver=solver,
            saturated=saturated,
            start=start,
        )

    def moves(
        self, subset: Subset, drops: Sequence[int], adds: Sequence[int], last: SubsetScores | None
    ) -> SubsetScores:
        """Each neighbour starts from the fit of the model itself."""
        solver = self.solver
        start = last.state if last else None
        basis = solver.basis(self.triangle.span(self.terms.columns_of(subset)))
        start = sound_start(solver, solver.fit(basis[None], start))
        moves = replace(self, start=start).score(neighbours(subset, drops, adds))
        return replace(moves, state=start)

    def maxima(self, subsets: Sequence[Subset], as_bounds: bool) -> Statistics:
        solver = self.solver
        models = [self.terms.columns_of(subset) for subset in subsets]
        spans = [self.triangle.span(model) for model in models]
        ranks = np.array([span.rank for span in spans])
        n_params = ranks + self.triangle.absorbed_rank
        quantity = QUANTITIES[self.criterion]
        needs_scale = quantity.scale == "likelihood" and not solver.family.has_fixed_scale

        deviances = np.empty(len(models))
        pearsons = np.empty(len(models))
        losses = np.full(len(models), np.nan)
        batch_size = max(1, _BATCH_ENTRIES // (solver.design.nobs * max(ranks.max(), 1)))
        for part in slices(len(models), batch_size):
            bases = solver.bases(spans[part])
            if as_bounds:
                fits = solver.fit(bases, self.start, _BOUND_TOLERANCE)
                bounds = np.maximum(fits.deviances - _BOUND_GAINS * fits.gains, 0)
                deviances[part] = np.where(fits.is_converged, bounds, 0)
                continue
            fits = solver.fit(bases, self.start)
            deviances[part] = np.where(solver.fails(fits), np.nan, fits.deviances)
            if needs_scale:
                pearsons[part] = solver.pearson(fits.linear)
            if not quantity.cross_validated:
                continue
            for j, (basis, linear) in enumerate(zip(bases, fits.linear, strict=True), part.start):
                if not np.isnan(deviances[j]):
                    losses[j] = solver.validated(
                        self.criterion, models[j], self.terms.base, basis[: ranks[j]], linear
                    ).loss

        if not needs_scale:
            llf = self.saturated - deviances / 2
        elif as_bounds:
            llf = np.array([self._highest_llf(deviance) for deviance in deviances])
        else:
            llf = np.array(list(map(self.llf_of, deviances, pearsons, n_params)))
        return replace(
            self.statistics,
            n_params=n_params,
            deviance=deviances,
            given_llf=llf,
            loocv=losses,  # only the scorer's own criterion is read
            group_cv=losses,
        )

    def _highest_llf(self, deviance: float) -> float:
        """The log-likelihood at the best scale.

        At Pearson's estimate a smaller model can have the higher one, but not at the maximum.
        """
        design = self.solver.design
        family = self.solver.family
        if not deviance > 0:
            return np.inf
        scale = deviance / design.nobs
        if family.kind == "gamma" and scale > _NEARLY_NORMAL * design.precisions.max():
            scale = _gamma_scale(design.precisions, deviance)
        saturated = family.saturated_llf(design.response, design.weights, None, scale)
        return saturated - deviance / scale / 2 + _LLF_ROUNDING


def needs_pilot(likelihood: Likelihood, design: Design, terms: TermColumns) -> bool:
    """Whether a search needs a dispersion that the whole formula leaves too few rows for."""
    is_known = isinstance(likelihood.sigma2, float) or likelihood.family.is_binary(design)
    return (
        likelihood.family.has_fixed_scale and not is_known and not _leaves_residuals(design, terms)
    )


def _statistics_of_search(likelihood: GLM, design: Design, terms: TermColumns) -> Statistics:
    """The statistics with the whole formula's dispersion, or the smallest model's if too wide."""
    models = [terms.base]
    is_known = likelihood.family.is_binary(design) and likelihood.scale is None
    if not is_known and _leaves_residuals(design, terms):
        models.append(terms.columns_of(terms.largest))
    return likelihood.statistics(design.nobs, 0, likelihood.measure(Candidates(design, models)))


def _leaves_residuals(design: Design, terms: TermColumns) -> bool:
    n_rows = design.nobs
    if design.effects:
        n_rows -= design.effects.rank
    return len(terms.columns_of(terms.largest)) < _MOST_COLUMNS_FOR_DISPERSION * n_rows


def _gamma_scale(weights: Floats, deviance: float) -> float:
    """The maximum-likelihood scale s, at which the deviance is 2 Σ w (log(w/s) - ψ(w/s)).

    Since 1/(2x) < log x - ψ(x) < 1/x, it lies between half the mean deviance and all of it.
    """
    distinct, counts = np.unique(weights, return_counts=True)

    def excess(scale: float) -> float:
        shapes = distinct / scale
        expected = 2 * counts @ (distinct * (np.log(shapes) - special.digamma(shapes)))
        return float(expected - deviance)

    mean_deviance = deviance / len(weights)
    return float(optimize.brentq(excess, mean_deviance / 2.1, mean_deviance * 1.1))  # with a margin
