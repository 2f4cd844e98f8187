"""Intervals for the mean and for a new response, with the search counted.

The band for the mean is the reference model's, with all its splines smoothed. A search that is too
wide for a reference is repeated on drawn responses instead. The limits for a new response are the
chosen model's, from `new_response.py`.
"""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import stats

from ..criteria.table import QUANTITIES
from ..formulas.absorption import Regressors
from ..formulas.encoding import Encoding
from ..likelihoods.least_squares import LeastSquares
from ..likelihoods.predictor import Predictor, spread, warn_not_estimable
from ..linalg.arrays import Bools, Floats, factorize, is_nested, slices, squared_norms
from ..linalg.design import Columns, union
from ..linalg.solution import Solution
from ..linalg.triangle import Triangle
from ..parallel import progress_bar
from ..search.run import Outcome
from .new_response import NewResponse
from .reference import SPARE_SHARE_OF_ROWS, Estimator, Reference
from .repetition import Shortcut

# For a simultaneous band
DRAWS_BEYOND_QUANTILE = 200  # which gives its level to about a fifteenth of alpha
MAX_DRAWS = 50_000  # enough for an alpha of 0.004
MAX_SIMULATED_ENTRIES = 4 * 10**8  # draws times rows, or about two seconds
BLOCK_ENTRIES = 2**20  # of those, at a time

# For a search without a reference
SPARE_TERMS = 3  # that the larger model may add to the chosen one
# Of what the larger model adds, much is noise, which the draws would hold twice.
SHARE_OF_LARGER = 0.75
N_DRAWS = 200  # few will do, since their errors are pooled over the rows
N_ROWS = 400  # at which the errors are measured

_ROUNDING_SHARE = 1e-9  # of a variance, which rounding alone can put in any direction

OWN_MEAN_WARNING = (
    "The limits for the mean are NaN where it rests on one unit's own effect: the errors allow any "
    "correlation within a unit, so its rows cannot tell how far that effect is off. slopes, "
    "contrast and plot_fit give the regressors' part. If the noise is independent within units, "
    "pass cov_type='HC2' to the selection."
)


@dataclass(frozen=True)
class Band:
    """The reference model's interval for the mean, stretched to hold the chosen model's mean.

    A search that is too wide for a reference gets the chosen model's own interval, widened by as
    much as the winners stray when the search is repeated on drawn responses.

    Notes
    -----
    On the scale of the link, the limits are m -+ t e, where m and e are the reference's estimate
    and standard error, and t is Student's quantile with Satterthwaite's degrees of freedom.

    References
    ----------
    Bell and McCaffrey (2002), Bias reduction in standard errors for linear regression with
    multi-stage samples.
    Montiel Olea and Plagborg-Moller (2019), Simultaneous confidence bands.
    """

    chosen: Predictor
    reference: Reference
    studentized: Floats | None = None  # from `studentized_errors`, where there is no true reference

    @classmethod
    def of(cls, outcome: Outcome, chosen: Predictor, reference: Reference | None) -> "Band":
        if reference:
            return cls(chosen, reference)
        of_chosen = Reference.of_model(outcome, chosen.model)
        return cls(chosen, of_chosen, studentized_errors(outcome))

    @cached_property
    def estimator(self) -> Estimator:
        return self.reference.smoothing(self.reference.splines)

    def table(
        self, on_chosen: Encoding, on: Encoding, alpha: float, simultaneous: bool
    ) -> pd.DataFrame:
        """The table of `intervals`, for new data as each of the two models encodes it."""
        predictor = self.estimator.predictor
        means = spread(self.chosen.means(on_chosen), on_chosen)
        regressors = predictor.regressors(on)
        warn_not_estimable(on, predictor.is_estimable(on, regressors), stacklevel=4)

        effect_variances = self._effect_variances(on, regressors)
        is_withheld = np.isnan(effect_variances) | self._rests_on_own_dummy(regressors)
        if is_withheld.any():
            warnings.warn(OWN_MEAN_WARNING, RuntimeWarning, stacklevel=3)
        std_errors, dfs = self._std_errors(regressors, effect_variances, alpha)
        std_errors[is_withheld | np.isnan(regressors.known)] = np.nan

        level = alpha
        if simultaneous:
            level = self._level_for_each(regressors, ~np.isnan(std_errors), alpha)
        band = spread(
            np.column_stack(self._limits(regressors, std_errors, dfs, means[on.rows], level)), on
        )
        new = spread(np.column_stack(self._new_response.limits(on_chosen, alpha)), on_chosen)
        if not predictor.likelihood.family.has_fixed_scale:  # a count's limits may lack its mean
            new = np.column_stack([np.minimum(new[:, 0], means), np.maximum(new[:, 1], means)])
            if not simultaneous:
                band = np.where(np.isnan(new), band, np.clip(band, new[:, :1], new[:, 1:]))
        values = np.column_stack([means, band, new])
        values[np.isnan(means)] = np.nan
        names = ["mean", "mean_ci_lower", "mean_ci_upper", "obs_ci_lower", "obs_ci_upper"]
        return pd.DataFrame(values, on.dataset.variables.index, names)

    def about_curve(
        self, regressors: Regressors, means: Floats, alpha: float
    ) -> tuple[Floats, Floats]:
        """The limits for rows at the average of any absorbed effects, given the chosen `means`."""
        predictor = self.estimator.predictor
        variance = 0.0
        if predictor.design.effects:
            # The average effect is off by the mean noise, to which a group may add as one row.
            n_independent = predictor.design.nobs
            for codes in self.reference.covariance.clusters:
                n_independent = min(n_independent, int(codes.max()) + 1)
            information = predictor.solution.triangle.design.precisions.mean()
            variance = predictor.dispersion / information / n_independent
        std_errors, dfs = self._std_errors(regressors, np.full(len(means), variance), alpha)
        return self._limits(regressors, std_errors, dfs, means, alpha)

    @cached_property
    def _new_response(self) -> NewResponse:
        if self.studentized is None:
            return NewResponse.of(self.reference.outcome, self.chosen, self.estimator.predictor)
        return NewResponse.of(self.reference.outcome, self.chosen, None)

    def _std_errors(
        self, regressors: Regressors, effect_variances: Floats, alpha: float
    ) -> tuple[Floats, Floats]:
        """The standard errors of the linear predictor, and their degrees of freedom."""
        std_errors, dfs = self.estimator.std_errors(regressors.matrix)
        if self.studentized is not None and len(self.studentized):
            widening = np.quantile(self.studentized, 1 - alpha) / stats.norm.isf(alpha / 2)
            std_errors *= max(widening, 1)
        return np.sqrt(std_errors**2 + effect_variances), dfs

    def _limits(
        self, regressors: Regressors, std_errors: Floats, dfs: Floats, means: Floats, alpha: float
    ) -> tuple[Floats, Floats]:
        predictor = self.estimator.predictor
        half_widths = t_quantiles(alpha / self.reference.n_places / 2, dfs) * std_errors
        lower, upper = predictor.likelihood.family.limits(predictor.linear(regressors), half_widths)
        lower[np.isnan(std_errors)] = np.nan
        upper[np.isnan(std_errors)] = np.nan
        return np.minimum(lower, means), np.maximum(upper, means)

    def _effect_variances(self, on: Encoding, regressors: Regressors) -> Floats:
        """What absorbed effects add to each row's variance; NaN where that cannot be estimated."""
        predictor = self.estimator.predictor
        covariance = self.reference.covariance
        effects = predictor.solution.triangle.design.effects
        if not effects:
            return np.zeros(on.nobs)
        if not covariance.is_robust:
            return self.reference.dispersion_of(predictor) * regressors.leverages
        if covariance.chronology:
            return np.full(on.nobs, np.nan)

        correlated_rows = 1.0  # of a level that may err together
        for factor in effects.factors:
            levels = factorize(factor.levels)[0]
            for codes in covariance.clusters:
                if is_nested(levels, codes):
                    return np.full(on.nobs, np.nan)
                sizes = np.bincount(factorize(levels * (codes.max() + 1) + codes)[0])
                correlated_rows = max(correlated_rows, sizes @ sizes / sizes.sum())

        # A level with more noise than the others gets its own variance.
        solution = predictor.solution
        squares = solution.residuals() ** 2 * solution.triangle.nobs / solution.df_resid
        weighted = squares * np.sqrt(solution.triangle.design.precisions)
        by_level = effects.coefficients(effects.dummies(slice(None)).T @ weighted[:, None])
        absorption = replace(predictor.absorption(), explained=by_level, level=0.0)
        of_level = absorption.regressors(on, np.empty((on.nobs, 0))).known
        return np.maximum(of_level, predictor.dispersion) * regressors.leverages * correlated_rows

    def _rests_on_own_dummy(self, regressors: Regressors) -> Bools:
        """The rows that need a coefficient from one group alone, where most groups have one."""
        rests = np.zeros(len(regressors.known), dtype=bool)
        if not self.reference.covariance.clusters:
            return rests
        combinations = regressors.matrix @ self.estimator.root
        for leverages in self.estimator.errors.leverages:
            if len(np.unique(leverages.groups[leverages.is_alone])) > leverages.n_groups / 2:
                along_dummies = squared_norms(
                    leverages.directions[leverages.is_alone] @ combinations.T
                )
                rests |= along_dummies > _ROUNDING_SHARE * squared_norms(combinations.T)
        return rests

    def _level_for_each(self, regressors: Regressors, rows: Bools, alpha: float) -> float:
        """The error rate for each of some rows at which all their intervals hold at once.

        It comes from draws of the largest standardised error (the sup-t band). Past the limits of
        that, it is the better of Bonferroni's and Scheffe's bounds.
        """
        bonferroni = alpha / max(int(rows.sum()), 1)
        if regressors.leverages.any() or not rows.any():
            return float(bonferroni)
        variances, axes = np.linalg.eigh(self.estimator.errors.covariance)
        root = axes * np.sqrt(np.maximum(variances, 0))
        distinct = np.unique(regressors.matrix[rows], axis=0)
        loadings = distinct @ self.estimator.root @ root
        loadings /= np.sqrt(squared_norms(loadings.T) + np.finfo(float).tiny)[:, None]

        n_draws = int(DRAWS_BEYOND_QUANTILE / alpha)
        if n_draws > MAX_DRAWS or n_draws * len(loadings) > MAX_SIMULATED_ENTRIES:
            critical = np.sqrt(stats.chi2.isf(alpha, np.linalg.matrix_rank(loadings)))
        else:
            draws = np.random.default_rng(0).standard_normal((len(root), n_draws))
            largest = np.zeros(n_draws)
            for part in slices(len(loadings), BLOCK_ENTRIES // n_draws):
                largest = np.maximum(largest, np.abs(loadings[part] @ draws).max(axis=0))
            critical = np.quantile(largest, 1 - alpha)
        return float(np.clip(2 * stats.norm.sf(critical), bonferroni, alpha))


def t_quantiles(tail: float, dfs: Floats) -> Floats:
    """Upper quantiles of t. They are slow to compute, so rows with nearly equal df share one."""
    distinct, positions = np.unique(dfs.round(2), return_inverse=True)
    return np.asarray(stats.t.isf(tail, distinct)[positions])


# A search without a reference


def studentized_errors(outcome: Outcome) -> Floats:
    """How far the winners stray from a known truth, in units of their own standard errors.

    The sizes are pooled over draws and rows, and are the same on each call.

    Notes
    -----
    This is a parametric bootstrap-t of the whole selection, about a fit between the chosen model
    and a larger one. It runs on the least-squares problem that the likelihood is near its maximum,
    in the triangle's coordinates, so it does not grow with the rows.

    References
    ----------
    Efron and Tibshirani (1993), An Introduction to the Bootstrap, chapter 12.
    """
    space = outcome.space().cut_down(outcome.scores)
    chosen = space.columns_of(space.key_of(outcome.scores.chosen))
    triangle = Triangle.of(outcome.likelihood.linearised(space.design, chosen), space.columns)
    shortcut = Shortcut(space, triangle, LeastSquares(), _criterion_for_draws(outcome))
    larger = Solution.of(triangle, _larger_model(shortcut, chosen))
    if not larger.rss > triangle.rss_floor(np.inf) or larger.df_resid < 1:
        return np.empty(0)

    chosen_fit = triangle.response - triangle.span(chosen).residual(triangle.response)
    larger_fit = triangle.response - larger.span.residual(triangle.response)
    truth = chosen_fit + SHARE_OF_LARGER * (larger_fit - chosen_fit)
    deviation = np.sqrt(larger.rss / larger.df_resid)

    rows = np.unique(np.linspace(0, triangle.nobs - 1, N_ROWS).astype(int))
    points = triangle.rows.take(rows)[:-1].T / triangle.scales
    true_means = points[:, larger.span.kept] @ larger.span.coefficients(truth)
    sizes = []
    draws = shortcut.draws(truth, deviation, np.random.default_rng(0), N_DRAWS)
    with progress_bar(outcome.progress, "repeating the selection", "draws", N_DRAWS) as bar:
        for keys, _, fitted in draws:
            for key in dict.fromkeys(keys):
                span = triangle.span(space.columns_of(key))
                basis = points[:, span.kept] @ span.inverse
                has_won = [winner == key for winner in keys]
                errors = fitted[has_won] @ span.basis @ basis.T - true_means
                std_errors = deviation * np.sqrt(squared_norms(basis.T))
                is_random = std_errors > 0
                sizes.append(np.abs(errors[:, is_random] / std_errors[is_random]).ravel())
            bar.update(len(keys))
    return np.concatenate(sizes)


def _criterion_for_draws(outcome: Outcome) -> str:
    """The selection's criterion if it is an information criterion, and otherwise aicc."""
    if QUANTITIES[outcome.scores.criterion].scale == "likelihood":
        return outcome.scores.criterion
    return "aicc"


def _larger_model(shortcut: Shortcut, chosen: Columns) -> Columns:
    """The chosen model with the next likeliest terms, if the rows can bear them."""
    triangle = shortcut.triangle
    space = shortcut.space.up_to(len(chosen) - len(shortcut.space.base) + SPARE_TERMS)
    liberal = replace(shortcut, space=space, criterion="aicc")
    (key,) = liberal.choose(triangle.response[:, None])
    columns = union([chosen, space.columns_of(key)])
    if len(columns) > (1 - SPARE_SHARE_OF_ROWS) * (triangle.nobs - triangle.absorbed_rank):
        return chosen
    return columns
