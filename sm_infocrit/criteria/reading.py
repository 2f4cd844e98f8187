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
from ..likelihoods.base import Candidates, FitStatistics
from ..linalg.arrays import EPS, Bools, Floats
from ..linalg.design import Design
from ..linalg.glm import KINDS, Family
from ..linalg.solution import Solution
from ..linalg.triangle import Triangle

_DISCRETE = {
    Logit: families.Binomial(),
    Probit: families.Binomial(families.links.Probit()),
    Poisson: families.Poisson(),
}
_MOST_REPEATED = 10**7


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


@dataclass(frozen=True)
class LeastSquaresFit:
    """An OLS, WLS or GLS result, on its rows of positive weight."""

    results: Any
    model: Any

    @classmethod
    def of(cls, fit: Any) -> "LeastSquaresFit":
        results = unwrapped(fit)
        model: Any = getattr(results, "model", None)
        if isinstance(fit, Model):
            raise UnsupportedFitError(
                "This is a model that has not been fitted. Call its fit() first."
            )
        kind = None
        if getattr(results, "regularized", False) or "Regularized" in type(results).__name__:
            kind = "a regularised fit"
        elif (
            not isinstance(results, RegressionResults)
            or not isinstance(model, WLS | GLS)
            or isinstance(model, GLSAR)
        ):
            kind = (
                f"a fit of {type(model).__name__}"
                if isinstance(model, Model)
                else f"a {type(results).__name__}"
            )
        elif np.ndim(results.params) != 1:
            kind = "a fit of several responses"
        if kind:
            raise UnsupportedFitError(
                f"This needs a plain least-squares fit (OLS, WLS or GLS) of one response, not {kind}. "
                "cp, optimism, criteria and compare also take GLM, Logit, Probit and Poisson fits. "
                "simulate_optimism measures the optimism of any other procedure."
            )
        return cls(results, model)

    @property
    def has_data(self) -> bool:
        return self.model.wexog is not None

    def require_data(self) -> None:
        if not self.has_data:
            raise UnsupportedFitError(
                "remove_data() has deleted what this needs. Ask before calling it, or fit the model again."
            )

    @property
    def rows(self) -> Bools:
        self.require_data()
        weights = (
            self.model.weights if isinstance(self.model, WLS) else np.ones(len(self.model.endog))
        )
        if not weights.any():
            raise UnsupportedFitError(
                "Every weight of this fit is zero. Give some rows a positive weight."
            )
        return weights > 0

    @property
    def nobs(self) -> int:
        return int(self.rows.sum() if self.has_data else self.model.nobs)

    @property
    def n_hidden(self) -> int:
        """Parameters without columns: those by which `df_resid` was lowered, as is done after demeaning."""
        df_resid = min(self.model.df_resid, self.results.df_resid)
        return max(round(self.model.nobs - self.model.rank - df_resid), 0) + int(
            getattr(self.model, "n_unlisted", 0)
        )

    @property
    def covariance(self) -> Floats | None:
        """The Sigma of a GLS fit whose errors are correlated."""
        sigma = getattr(self.model, "sigma", None)
        return (
            sigma
            if sigma is not None and sigma.ndim == 2 and np.any(sigma != np.diag(sigma.diagonal()))
            else None
        )

    @property
    def is_whitened(self) -> bool:
        """Whether its rows were mixed before the fit, so that only the mixed ones tell what it did."""
        return self.covariance is not None or getattr(self.model, "is_transformed", False)

    @property
    def weights(self) -> Floats | None:
        """Of the rows fitted; None if they are all 1, or if the rows are whitened."""
        if self.is_whitened or (isinstance(self.model, GLS) and self.model.sigma is None):
            return None
        if isinstance(self.model, WLS):
            weights = self.model.weights[self.rows].astype(float)
        else:
            weights = 1 / (
                self.model.sigma.diagonal() if self.model.sigma.ndim == 2 else self.model.sigma
            )
        return None if (weights == 1).all() else weights

    @property
    def log_det(self) -> float:
        if self.covariance is not None:
            return float(np.linalg.slogdet(self.covariance)[1])
        weights = self.weights
        return getattr(
            self.model, "log_det", 0.0 if weights is None else -float(np.log(weights).sum())
        )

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
        total = self.results.centered_tss if self.model.k_constant else self.results.uncentered_tss
        return float(total / (self.nobs - self.model.k_constant))

    @property
    def llf(self) -> float:
        """statsmodels' own, which is minus infinity unless the rows of zero weight are left out."""
        if (rows := self.rows).all():
            return float(self.results.llf)
        kept = WLS(
            self.model.endog[rows], self.model.exog[rows], self.model.weights[rows], hasconst=False
        )
        return float(kept.loglike(self.results.params))

    def rank_and_rss(self) -> tuple[int, float, bool]:
        """And whether they are statsmodels', which misjudges both on ill-conditioned designs."""
        model, results = self.model, self.results
        if not self.has_data:
            cache = cache_of(results)
            all_rows_count = isinstance(model, OLS | GLS) or np.isfinite(cache.get("llf", np.nan))
            if cache.get("ssr") is None or not all_rows_count:
                self.require_data()
            return int(model.rank), float(results.ssr), True
        ssr, total = float(results.ssr), float(model.wendog @ model.wendog)
        if not total < 1e300 or not np.isfinite(ssr):
            raise UnsupportedFitError(
                "The fit's RSS is not finite. Fit with missing='drop', or change the units of y."
            )
        singular_values = getattr(model, "wexog_singular_values", [1, 0])
        inverse_condition = min(singular_values, default=0) / max(*singular_values, 1e-300, 0)
        is_accurate = (
            inverse_condition > 1e-10 and (EPS / inverse_condition) ** 2 * total < 1e-14 * ssr
        )
        if is_accurate and model.rank < self.nobs:
            return int(model.rank), ssr, True
        solution = self.solution()
        rank, rss = (
            solution.n_params,
            float(solution.triangle.rss(solution.triangle.chains([solution.columns])[0])[0]),
        )
        agrees = same_rss(ssr, rss, total)
        if model.rank < rank or (not agrees and rank == model.exog.shape[1]):
            raise UnsupportedFitError(
                f"This is not the least-squares fit: statsmodels loses precision on its design, and finds rank "
                f"{model.rank} and RSS {ssr:.8g} where they are {rank} and {rss:.8g}. "
                f"{rescaling(model.exog, model.exog_names)}"
            )
        return (
            (rank, ssr, True) if agrees and rss > 0 and model.rank == rank else (rank, rss, False)
        )


def solution_of(response: Floats, regressors: Floats, weights: Floats | None) -> Solution:
    columns = tuple(range(regressors.shape[1]))
    return Solution.of(
        Triangle.of(Design.of_arrays(dict(enumerate(regressors.T)), response, weights), columns),
        columns,
    )


def same_rss(ssr: float, rss: float, total: float) -> bool:
    """Whether statsmodels' `ssr` is `rss` but for rounding, where `total` is the response's sum of squares."""
    allowed = 1e-8 * total**0.5 if rss == 0 else 1e-8 * rss**0.5 + 1000 * EPS * total**0.5
    return bool(abs(ssr**0.5 - rss**0.5) <= allowed)


def rescaling(regressors: Floats, names: list[str]) -> str:
    sizes = np.abs(regressors).max(axis=0)
    worst = int(np.abs(np.log(np.where(sizes > 0, sizes, 1))).argmax())
    return (
        f"Rescale or centre {names[worst]}, whose values reach {sizes[worst]:.1e}; for powers of a variable use "
        "poly(x, degree) without raw=True."
    )


@dataclass(frozen=True)
class GLMFit:
    """On its rows of positive weight."""

    results: Any
    model: Any
    family: Family

    is_whitened, n_hidden, covariance, log_det = False, 0, None, 0.0

    @property
    def rows(self) -> Bools:
        self.require_data()
        return (
            self._each("var_weights", 1) * self._each("freq_weights", 1) * self._each("n_trials", 1)
            > 0
        )

    @property
    def nobs(self) -> int:
        return int(self.rows.sum())

    @property
    def weights(self) -> Floats | None:
        return self._unless_ones("var_weights")

    @property
    def trials(self) -> Floats | None:
        return self._unless_ones("n_trials")

    @property
    def frequencies(self) -> Floats | None:
        return self._unless_ones("freq_weights")

    @property
    def offset(self) -> Floats:
        """With the log of any exposure, which is how statsmodels keeps that."""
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

    def require_data(self) -> None:
        if self.model.exog is None:
            raise UnsupportedFitError(
                "remove_data() has deleted what this needs. Ask before calling it, or fit the "
                "model again."
            )

    def arrays(self) -> tuple[Floats, Floats]:
        return self.model.endog[self.rows].astype(float), self.model.exog[self.rows].astype(
            float, order="F"
        )

    def measure(self, likelihood: glm.GLM, validations: list[str]) -> tuple[int, FitStatistics]:
        """The number of rows, and the figures of a fit that is checked to be the maximum."""
        response, regressors = self.arrays()
        design = replace(
            Design.of_arrays(dict(enumerate(regressors.T)), response, self.weights),
            offset=self.offset,
            trials=self.trials,
        )
        means = self.family.mean(regressors @ self.results.params + self.offset)
        if (counts := self.frequencies) is not None:
            if (counts % 1).any() or counts.sum() > _MOST_REPEATED:
                raise UnsupportedFitError(
                    f"freq_weights must be whole numbers that sum to at most {_MOST_REPEATED:,}. "
                    "Use var_weights."
                )
            rows = np.repeat(np.arange(len(counts)), counts.astype(int))
            design, means = design.take(rows), means[rows]
        (measure,) = likelihood.measure(
            Candidates(design, [tuple(range(regressors.shape[1]))], (), dict.fromkeys(validations))
        )
        if measure.failure:
            names = ", ".join(str(self.model.exog_names[column]) for column in measure.diverging)
            raise UnsupportedFitError(
                f"This model {measure.failure}, so it has no criteria. Look at "
                f"{names or 'its link'}."
            )
        if not np.isclose(
            own := likelihood.losses(design, means).sum(),
            measure.deviance,
            1e-5,
            1e-5 * design.nobs * self.family.has_fixed_scale,
        ):
            raise UnsupportedFitError(
                f"This fit did not reach the maximum: its deviance is {own:.8g}, where "
                f"{measure.deviance:.8g} is possible. Raise maxiter, rescale the regressors, or "
                "leave out any penalty."
            )
        return design.nobs, measure

    def _each(self, name: str, default: float) -> Floats:
        values = getattr(self.model, name, None)
        return np.broadcast_to(
            default if values is None else np.asarray(values, dtype=float), len(self.model.endog)
        )

    def _unless_ones(self, name: str) -> Floats | None:
        values = self._each(name, 1)[self.rows]
        return None if (values == 1).all() else values


def read_fit(fit: Any) -> LeastSquaresFit | GLMFit:
    results = unwrapped(fit)
    model: Any = getattr(results, "model", None)
    family = _DISCRETE.get(type(model))
    if type(model) is GLM:
        family = model.family
    if type(family) not in KINDS or type(results).__name__.startswith(("L1", "Regularized")):
        return LeastSquaresFit.of(fit)
    return GLMFit(results, model, Family.of(family))
