"""Reading a statsmodels result that a user made, and checking that it is at its optimum."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from statsmodels.base.model import Model
from statsmodels.discrete.discrete_model import Logit, Poisson, Probit
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import GLS, GLSAR, OLS, WLS, RegressionResults

from ..internals import cache_of, unwrapped
from ..likelihoods import glm
from ..likelihoods.absorbed import AbsorbedGLM
from ..likelihoods.base import Candidates, FitStatistics
from ..likelihoods.least_squares import LeastSquares
from ..linalg.arrays import EPS, Bools, Floats, Ints
from ..linalg.design import Design
from ..linalg.family import KINDS, Family
from ..linalg.solution import Solution
from ..linalg.triangle import Triangle
from ..linalg.validation import validate
from .table import Statistics

_DISCRETE = {
    Logit: families.Binomial(),
    Probit: families.Binomial(families.links.Probit()),
    Poisson: families.Poisson(),
}
_MOST_REPEATED = 10**7  # rows that frequency weights may stand for, since they are repeated

# statsmodels' RSS is taken unchecked if its design is no worse conditioned than this, and the
# rounding that follows from that is below the given share of the RSS.
_WORST_CONDITION = 1e10
_NEGLIGIBLE_SHARE = 1e-14
_LARGEST_SUM_OF_SQUARES = 1e300  # beyond it, arithmetic on the sum overflows
# Two norms of the residuals agree within a share of themselves, plus the response's own rounding.
_NORM_TOLERANCE = 1e-8
_RESPONSE_ROUNDING = 1000 * EPS
_DEVIANCE_TOLERANCE = 1e-5  # far above what converged iterations leave

_REMOVED = (
    "This needs the fit's rows, which remove_data() has deleted, or which a fit to a Dask "
    "DataFrame never holds. Ask before removing them, or fit the model to data in memory."
)


class UnsupportedFitError(AttributeError, ValueError):
    """The result is not a plain least-squares fit, so its optimism is not 2 s^2 p / n.

    As an `AttributeError` it makes ``hasattr(fit, "cp")`` false.

    Examples
    --------
    >>> import statsmodels.formula.api as smf
    >>> import sm_infocrit as ic
    >>> hasattr(smf.quantreg("y ~ x", ic.datasets.load_curve()).fit(), "cp")
    False
    """


def read_fit(fit: Any) -> "LeastSquaresFit | GLMFit":
    """A user's result, behind the members that the two kinds share; an error if it is neither."""
    results = unwrapped(fit)
    model: Any = getattr(results, "model", None)
    family = model.family if type(model) in (GLM, AbsorbedGLM) else _DISCRETE.get(type(model))
    if type(family) not in KINDS or type(results).__name__.startswith(("L1", "Regularized")):
        return LeastSquaresFit.of(fit)
    return GLMFit(results, model, Family.of(family))


@dataclass(frozen=True)
class LeastSquaresFit:
    """An OLS, WLS or GLS result, on its rows of positive weight."""

    results: Any
    model: Any

    quantities = LeastSquares.quantities

    @classmethod
    def of(cls, fit: Any) -> "LeastSquaresFit":
        if isinstance(fit, Model):
            raise UnsupportedFitError(
                "This is a model that has not been fitted. Call its fit() first."
            )
        results = unwrapped(fit)
        other_kind = _other_kind(results)
        if other_kind:
            raise UnsupportedFitError(
                "This needs a plain least-squares fit (OLS, WLS or GLS) of one response, not "
                f"{other_kind}. cp, optimism, criteria and compare also take GLM, Logit, Probit "
                "and Poisson fits, and the first two take penalised ones. simulate_optimism "
                "measures the optimism of any other procedure."
            )
        return cls(results, results.model)

    def statistics(self) -> Statistics:
        """What cp, rcp and the optimism need. It is quick, and may outlast remove_data()."""
        rank, rss, _ = self.rank_and_rss()
        return Statistics(self.nobs, rank + self.n_hidden, rss)

    def full_statistics(self) -> Statistics:
        """What all the criteria need."""
        rank, rss, is_statsmodels_right = self.rank_and_rss()
        statistics = Statistics(self.nobs, rank + self.n_hidden, rss, log_det=self.log_det)
        if is_statsmodels_right:
            statistics = replace(statistics, given_llf=self.llf)

        solution = self.solution()
        triangle = solution.triangle
        if self.is_whitened:
            total_variance = self.total_variance
        else:
            total_variance = triangle.total_variance(triangle.has_constant(solution.columns))

        if self.has_absorbed_effects:
            loocv = self.results.loocv
        elif self.is_whitened or self.n_hidden:
            loocv = np.nan
        else:
            loocv = validate(triangle, triangle.chains([solution.columns]), "loocv").errors[0, 0]
            if rss == 0 and np.isfinite(loocv):  # what is left is rounding
                loocv = 0.0
        return replace(statistics, total_variance=total_variance, loocv=loocv)

    @property
    def has_data(self) -> bool:
        return self.model.wexog is not None

    def require_data(self) -> None:
        if not self.has_data:
            raise UnsupportedFitError(_REMOVED)

    def require_precision(self) -> None:
        """Refuse coefficients that statsmodels got wrong, where the data is there to tell."""
        if self.has_data:
            self.rank_and_rss()

    @property
    def rows(self) -> Bools:
        self.require_data()
        if not isinstance(self.model, WLS):
            return np.ones(len(self.model.endog), dtype=bool)
        if not self.model.weights.any():
            raise UnsupportedFitError(
                "Every weight of this fit is zero. Give some rows a positive weight."
            )
        return self.model.weights > 0

    @property
    def nobs(self) -> int:
        return int(self.rows.sum()) if self.has_data else int(self.model.nobs)

    @property
    def has_absorbed_effects(self) -> bool:
        return hasattr(self.model, "absorption")

    @property
    def n_hidden(self) -> int:
        """Parameters without columns, as when `df_resid` was lowered after demeaning."""
        df_resid = min(self.model.df_resid, self.results.df_resid)
        lowered_by = max(round(self.model.nobs - self.model.rank - df_resid), 0)
        return lowered_by + int(getattr(self.model, "n_unlisted", 0))

    @property
    def covariance(self) -> Floats | None:
        """The Sigma of a GLS fit whose errors are correlated."""
        sigma = getattr(self.model, "sigma", None)
        if sigma is None or sigma.ndim == 1 or np.array_equal(sigma, np.diag(sigma.diagonal())):
            return None
        return sigma

    @property
    def is_whitened(self) -> bool:
        """Whether its rows were mixed before the fit, so that it is a fit of the mixed rows."""
        return self.covariance is not None or getattr(self.model, "is_transformed", False)

    @property
    def weights(self) -> Floats | None:
        """The weights of the rows fitted; None if they are all 1, or if the rows are whitened."""
        model = self.model
        if self.is_whitened:
            return None
        if isinstance(model, WLS):
            return _unless_ones(model.weights[self.rows].astype(float))
        if model.sigma is None:
            return None
        if model.sigma.ndim == 2:
            return _unless_ones(1 / model.sigma.diagonal())
        return _unless_ones(1 / model.sigma)

    @property
    def log_det(self) -> float:
        """The log determinant of the noise's covariance, in units of its variance."""
        if self.covariance is not None:
            return float(np.linalg.slogdet(self.covariance)[1])
        if hasattr(self.model, "log_det"):  # a model of ours that whitened its own rows
            return float(self.model.log_det)
        weights = self.weights
        return 0.0 if weights is None else -float(np.log(weights).sum())

    def arrays(self) -> tuple[Floats, Floats]:
        """Copies of the response and the regressors; whitened where `weights` cannot do it."""
        model = self.model
        if self.is_whitened:
            return model.wendog.astype(float), model.wexog.astype(float, order="F")
        return model.endog[self.rows].astype(float), model.exog[self.rows].astype(float, order="F")

    def solution(self) -> Solution:
        return solution_of(*self.arrays(), self.weights)

    @property
    def total_variance(self) -> float:
        """The denominator of statsmodels' adjusted R-squared."""
        if self.model.k_constant:
            return float(self.results.centered_tss / (self.nobs - 1))
        return float(self.results.uncentered_tss / self.nobs)

    @property
    def llf(self) -> float:
        """statsmodels' own, which is minus infinity unless the rows of zero weight are left out."""
        model = self.model
        rows = self.rows
        if rows.all():
            return float(self.results.llf)
        kept = WLS(model.endog[rows], model.exog[rows], model.weights[rows], hasconst=False)
        return float(kept.loglike(self.results.params))

    def rank_and_rss(self) -> tuple[int, float, bool]:
        """The true rank and RSS, and whether statsmodels has them right.

        It can misjudge both on an ill-conditioned design. That is an error here if it spoils the
        coefficients too.
        """
        model = self.model
        if not self.has_data:
            self._require_cached_rss()
            return int(model.rank), float(self.results.ssr), True
        ssr = float(self.results.ssr)
        total = float(model.wendog @ model.wendog)
        if not total < _LARGEST_SUM_OF_SQUARES or not np.isfinite(ssr):
            raise UnsupportedFitError(
                "The fit's RSS is not finite. Fit with missing='drop', or change the units of y."
            )
        if model.rank < self.nobs and self._is_well_conditioned(ssr, total):
            return int(model.rank), ssr, True

        solution = self.solution()
        rank = solution.n_params
        (chain,) = solution.triangle.chains([solution.columns])
        rss = float(solution.triangle.rss(chain)[0])
        agrees = same_rss(ssr, rss, total)
        if model.rank < rank or (not agrees and rank == model.exog.shape[1]):
            raise UnsupportedFitError(
                "This is not the least-squares fit: statsmodels loses precision on its design, and "
                f"finds rank {model.rank} and RSS {ssr:.8g} where they are {rank} and {rss:.8g}. "
                f"{rescaling(model.exog, model.exog_names)}"
            )
        if agrees and rss > 0 and model.rank == rank:
            return rank, ssr, True
        return rank, rss, False

    def _require_cached_rss(self) -> None:
        """After remove_data(), only a finite log-likelihood shows that no weight was zero."""
        cache = cache_of(self.results)
        all_rows_count = isinstance(self.model, OLS | GLS) or np.isfinite(cache.get("llf", np.nan))
        if cache.get("ssr") is None or not all_rows_count:
            raise UnsupportedFitError(_REMOVED)

    def _is_well_conditioned(self, ssr: float, total: float) -> bool:
        singular_values = getattr(self.model, "wexog_singular_values", ())
        if not len(singular_values):
            return False
        if not max(singular_values) < _WORST_CONDITION * min(singular_values):
            return False
        condition = max(singular_values) / min(singular_values)
        return bool((EPS * condition) ** 2 * total < _NEGLIGIBLE_SHARE * ssr)


def _other_kind(results: Any) -> str | None:
    """What some results are, in words, unless they are plain least squares of one response."""
    model = getattr(results, "model", None)
    if getattr(results, "regularized", False) or "Regularized" in type(results).__name__:
        return "a regularised fit"
    if not isinstance(model, Model):
        return f"a {type(results).__name__}"
    is_least_squares = isinstance(model, WLS | GLS) and not isinstance(model, GLSAR)
    if not is_least_squares or not isinstance(results, RegressionResults):
        return f"a fit of {type(model).__name__}"
    if np.ndim(results.params) != 1:
        return "a fit of several responses"
    return None


@dataclass(frozen=True)
class GLMFit:
    """A GLM, Logit, Probit or Poisson result, on its rows of positive weight."""

    results: Any
    model: Any
    family: Family

    quantities = glm.GLM.quantities
    # A least-squares fit may differ in these.
    is_whitened = False
    n_hidden = 0
    covariance = None
    log_det = 0.0

    def statistics(self) -> Statistics:
        """What cp and the optimism need."""
        return self._statistics([])

    def full_statistics(self) -> Statistics:
        """What all the criteria need."""
        return self._statistics(["loocv"])

    def _statistics(self, validations: list[str]) -> Statistics:
        nobs, measure = self.measure(glm.GLM(family=self.family, scale=self.scale), validations)
        statistics = Statistics(
            nobs, measure.n_params, measure.deviance, measure.dispersion, given_llf=measure.llf
        )
        losses: dict[str, Any] = {name: measure.validated[name].loss for name in validations}
        return replace(statistics, **losses)

    @property
    def rows(self) -> Bools:
        self.require_data()
        weights = self._each("var_weights", 1) * self._each("freq_weights", 1)
        return weights * self._each("n_trials", 1) > 0

    @property
    def nobs(self) -> int:
        return int(self.rows.sum())

    @property
    def weights(self) -> Floats | None:
        return _unless_ones(self._each("var_weights", 1)[self.rows])

    @property
    def has_absorbed_effects(self) -> bool:
        return isinstance(self.model, AbsorbedGLM)

    @property
    def trials(self) -> Floats | None:
        return _unless_ones(self._each("n_trials", 1)[self.rows])

    @property
    def frequencies(self) -> Floats | None:
        return _unless_ones(self._each("freq_weights", 1)[self.rows])

    @property
    def offset(self) -> Floats:
        """The offset plus the log of any exposure, which is how statsmodels keeps that."""
        return (self._each("offset", 0) + self._each("exposure", 0))[self.rows]

    @property
    def scale(self) -> str | float | None:
        """As given to `fit`: "x2", "dev" or a number. None where it is the family's default."""
        stated = getattr(self.model, "scaletype", None)
        if self.family.has_fixed_scale and self.results.scale == 1:
            return None
        if isinstance(stated, str):
            return stated.lower()
        if stated is None and not self.family.has_fixed_scale:
            return None
        return float(self.results.scale)

    @property
    def has_data(self) -> bool:
        return self.model.exog is not None

    def require_data(self) -> None:
        if not self.has_data:
            raise UnsupportedFitError(_REMOVED)

    def require_precision(self) -> None:
        """Nothing is refused here: telling takes a new fit, which is left to `measure`."""

    def arrays(self) -> tuple[Floats, Floats]:
        """Copies of the response and the regressors."""
        rows = self.rows
        return self.model.endog[rows].astype(float), self.model.exog[rows].astype(float, order="F")

    def measure(self, likelihood: glm.GLM, validations: list[str]) -> tuple[int, FitStatistics]:
        """The number of rows, and the figures of a fit that is checked to be the maximum."""
        response, regressors = self.arrays()
        design = Design.of_arrays(dict(enumerate(regressors.T)), response, self.weights)
        design = replace(design, offset=self.offset, trials=self.trials)
        if self.has_absorbed_effects:
            design = replace(design, effects=self.model.fitted_effects())
            means = self.model.predict(self.results.params)
        else:
            means = self.family.mean(regressors @ self.results.params + self.offset)
        if self.frequencies is not None:
            rows = _repeated_rows(self.frequencies)
            design = design.take(rows)
            means = means[rows]

        columns = tuple(range(regressors.shape[1]))
        (best,) = likelihood.measure(Candidates(design, [columns], (), dict.fromkeys(validations)))
        if best.failure:
            names = ", ".join(str(self.model.exog_names[column]) for column in best.diverging)
            raise UnsupportedFitError(
                f"This model {best.failure}, so it has no criteria. Look at {names or 'its link'}."
            )
        deviance = self.family.losses(design, means).sum()
        allowed = _DEVIANCE_TOLERANCE * abs(best.deviance)
        if self.family.has_fixed_scale:  # the deviance then has no units, and may be near zero
            allowed += _DEVIANCE_TOLERANCE * design.nobs
        if not abs(deviance - best.deviance) <= allowed:
            raise UnsupportedFitError(
                f"This fit did not reach the maximum: its deviance is {deviance:.8g}, where "
                f"{best.deviance:.8g} is possible. Raise maxiter, rescale the regressors, or "
                "leave out any penalty."
            )
        return design.nobs, best

    def _each(self, name: str, default: float) -> Floats:
        """An attribute of the model, by row. Logit and Probit lack some that GLM has."""
        values = getattr(self.model, name, None)
        if values is None:
            values = default
        return np.broadcast_to(np.asarray(values, dtype=float), len(self.model.endog))


def _repeated_rows(frequencies: Floats) -> Ints:
    if (frequencies % 1).any() or frequencies.sum() > _MOST_REPEATED:
        raise UnsupportedFitError(
            f"freq_weights must be whole numbers that sum to at most {_MOST_REPEATED:,}. "
            "Use var_weights."
        )
    return np.repeat(np.arange(len(frequencies)), frequencies.astype(int))


def _unless_ones(values: Floats) -> Floats | None:
    return None if (values == 1).all() else values


def solution_of(response: Floats, regressors: Floats, weights: Floats | None) -> Solution:
    """Our own least-squares fit of some arrays."""
    design = Design.of_arrays(dict(enumerate(regressors.T)), response, weights)
    columns = tuple(range(regressors.shape[1]))
    return Solution.of(Triangle.of(design, columns), columns)


def same_rss(ssr: float, rss: float, total: float) -> bool:
    """Whether `ssr` is `rss` but for rounding. `total` is the response's sum of squares."""
    allowed = _NORM_TOLERANCE * rss**0.5 + _RESPONSE_ROUNDING * total**0.5
    if rss == 0:
        allowed = _NORM_TOLERANCE * total**0.5
    return bool(abs(ssr**0.5 - rss**0.5) <= allowed)


def rescaling(regressors: Floats, names: list[str]) -> str:
    """Advice on the regressor whose size is furthest from 1."""
    sizes = np.abs(regressors).max(axis=0)
    worst = int(np.abs(np.log(np.where(sizes > 0, sizes, 1))).argmax())
    return (
        f"Rescale or centre {names[worst]}, whose values reach {sizes[worst]:.1e}; for powers of a "
        "variable use poly(x, degree) without raw=True."
    )
