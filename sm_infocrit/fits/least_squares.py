"""Reading a statsmodels result, and making sure that it is a least-squares fit."""

from functools import cached_property
from typing import Any

import numpy as np
from statsmodels.base.model import Model
from statsmodels.regression.linear_model import GLS, GLSAR, OLS, WLS, RegressionResults

from ..numerics.arrays import EPS, Bools, Floats
from ..numerics.family import Family, Problem
from ..numerics.span import Span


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


class LeastSquares:
    """An OLS, WLS or GLS result, on its rows of positive weight."""

    def __init__(self, fit: Any) -> None:
        results = getattr(fit, "_results", fit)
        model: Any = getattr(results, "model", None)
        if isinstance(fit, Model):
            raise UnsupportedFitError("This is a model that has not been fitted. Call its fit() first.")
        kind = None
        if getattr(results, "regularized", False) or "Regularized" in type(results).__name__:
            kind = "a regularised fit"
        elif not isinstance(results, RegressionResults) or not isinstance(model, WLS | GLS) or isinstance(model, GLSAR):
            kind = f"a fit of {type(model).__name__}" if isinstance(model, Model) else f"a {type(results).__name__}"
        elif np.ndim(results.params) != 1:
            kind = "a fit of several responses"
        if kind:
            raise UnsupportedFitError(
                f"This needs a plain least-squares fit (OLS, WLS or GLS) of one response, not {kind}. "
                "simulate_optimism measures the optimism of any other procedure."
            )
        self.results, self.model, self.has_data = results, model, model.wexog is not None

    def require_data(self) -> None:
        if not self.has_data:
            raise UnsupportedFitError(
                "remove_data() has deleted what this needs. Ask before calling it, or fit the model again."
            )

    @cached_property
    def rows(self) -> Bools:
        self.require_data()
        weights = self.model.weights if isinstance(self.model, WLS) else np.ones(len(self.model.endog))
        if not weights.any():
            raise UnsupportedFitError("Every weight of this fit is zero. Give some rows a positive weight.")
        return weights > 0

    @cached_property
    def nobs(self) -> int:
        return int(self.rows.sum() if self.has_data else self.model.nobs)

    @property
    def covariance(self) -> Floats | None:
        """The Sigma of a GLS fit whose errors are correlated."""
        sigma = getattr(self.model, "sigma", None)
        return sigma if sigma is not None and sigma.ndim == 2 and np.any(sigma != np.diag(sigma.diagonal())) else None

    @cached_property
    def weights(self) -> Floats | None:
        """Of the rows fitted; None if they are all 1, or if the errors are correlated."""
        if isinstance(self.model, WLS):
            weights = self.model.weights[self.rows].astype(float)
        elif self.model.sigma is None or self.covariance is not None:
            return None
        else:
            weights = 1 / (self.model.sigma.diagonal() if self.model.sigma.ndim == 2 else self.model.sigma)
        return None if (weights == 1).all() else weights

    @cached_property
    def log_det(self) -> float:
        if self.covariance is not None:
            return float(np.linalg.slogdet(self.covariance)[1])
        return 0.0 if self.weights is None else -float(np.log(self.weights).sum())

    def arrays(self) -> tuple[Floats, list[Floats]]:
        """Copies of the response, and of the constant and the regressors; whitened where `weights` cannot do it."""
        model, ones = self.model, np.ones(self.nobs)
        if self.covariance is not None:
            return model.wendog.astype(float), [model.whiten(ones), *model.wexog.T.astype(float)]
        return model.endog[self.rows].astype(float), [ones, *model.exog.T[:, self.rows].astype(float, order="C")]

    @cached_property
    def family(self) -> Family:
        response, columns = self.arrays()
        problem = Problem.from_columns(columns, response, self.weights)
        return Family(problem, [tuple(range(1, len(columns)))], base=())

    def identifies(self, column: int) -> bool:
        """Whether a coefficient is the same in every least-squares solution."""
        return self.solution[0] == self.model.exog.shape[1] or self._span.identifies(column + 1)

    @cached_property
    def _span(self) -> Span:
        return self.family.span(0)

    @property
    def llf(self) -> float:
        """statsmodels' own, which is minus infinity unless the rows of zero weight are left out."""
        if self.rows.all():
            return float(self.results.llf)
        kept = WLS(
            self.model.endog[self.rows], self.model.exog[self.rows], self.model.weights[self.rows], hasconst=False
        )
        return float(kept.loglike(self.results.params))

    @cached_property
    def solution(self) -> tuple[int, float, bool]:
        """The rank, the RSS, and whether they are statsmodels'. It misjudges both on ill-conditioned designs."""
        model, results = self.model, self.results
        if not self.has_data:
            cache = results._cache
            all_rows_count = isinstance(model, OLS | GLS) or np.isfinite(cache.get("llf", np.nan))
            if cache.get("ssr") is None or not all_rows_count:
                self.require_data()
            return int(model.rank), float(results.ssr), True
        ssr, total = float(results.ssr), float(model.wendog @ model.wendog)
        if not total < 1e300 or not np.isfinite(ssr):
            raise UnsupportedFitError("The fit's RSS is not finite. Fit with missing='drop', or change the units of y.")
        singular_values = getattr(model, "wexog_singular_values", [1, 0])
        inverse_condition = min(singular_values, default=0) / max(*singular_values, 1e-300, 0)
        if (
            inverse_condition > 1e-10
            and (EPS / inverse_condition) ** 2 * total < 1e-14 * ssr
            and model.rank < self.nobs
        ):
            return int(model.rank), ssr, True
        rank, rss = int(self.family.n_params[0]), float(self.family.rss[0])
        agrees = same_rss(ssr, rss, total)
        if model.rank < rank or (not agrees and rank == model.exog.shape[1]):
            raise UnsupportedFitError(f"This is not the least-squares fit. {lost_precision(model, ssr, rank, rss)}")
        return (rank, ssr, True) if agrees and rss > 0 and model.rank == rank else (rank, rss, False)


def same_rss(ssr: float, rss: float, total: float) -> bool:
    """Whether statsmodels' `ssr` is `rss` but for rounding, where `total` is the response's sum of squares."""
    allowed = 1e-8 * total**0.5 if rss == 0 else 1e-8 * rss**0.5 + 1000 * EPS * total**0.5
    return bool(abs(ssr**0.5 - rss**0.5) <= allowed)


def lost_precision(model: Any, ssr: float, rank: int, rss: float) -> str:
    sizes = np.abs(model.exog).max(axis=0)
    worst = int(np.abs(np.log(np.where(sizes > 0, sizes, 1))).argmax())
    return (
        f"statsmodels loses precision on this design: it finds rank {model.rank} and RSS {ssr:.8g}, where they are "
        f"{rank} and {rss:.8g}. Rescale or centre {model.exog_names[worst]}, whose values reach {sizes[worst]:.1e}; "
        "for powers of a variable use poly(x, degree) without raw=True."
    )
