"""Every column of a table, defined once. A new criterion is one entry of `QUANTITIES`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from statsmodels.tools import eval_measures

from .arrays import Floats, Ints

Scale = Literal["error", "likelihood", "fraction", "count"]
_TIE = 1e-12


def likelihood_constant(nobs: int, log_det: float) -> float:
    """-2 llf - n log(mse), where `log_det` is log|Sigma|: minus the summed log weights under WLS."""
    return float(nobs * (1 + np.log(2 * np.pi)) + log_det)


@dataclass(frozen=True)
class Statistics:
    """What the criteria need to know of some fits. Arrays broadcast, so one call serves many models and draws."""

    nobs: int
    n_params: Any
    rss: Any
    sigma2: Any = None  # None: each model's own estimate
    mallows_sigma2: Any = np.nan
    dk_params: float = 0
    log_det: float = 0.0
    total_variance: float = np.nan
    loo_errors: Any = np.nan
    group_errors: Any = np.nan
    reported_llf: float | None = None  # None: from the RSS

    @cached_property
    def df_resid(self) -> Any:
        return _positive(self.nobs - self.n_params)

    @cached_property
    def mse(self) -> Any:
        return self.rss / self.nobs

    @property
    def noise_variance(self) -> Any:
        return self.rss / self.df_resid if self.sigma2 is None else self.sigma2

    @cached_property
    def variance(self) -> Any:
        """s^2 p / n: the variance of the fitted values, on average."""
        return self.noise_variance * self.n_params / self.nobs

    @cached_property
    def random_x_excess(self) -> Any:
        return self.variance * (self.n_params + 1) / _positive(self.df_resid - 1)

    @cached_property
    def llf(self) -> Any:
        if self.reported_llf is not None:
            return self.reported_llf
        with np.errstate(divide="ignore"):
            return (
                self.unless_saturated(self.nobs * np.log(self.mse) + likelihood_constant(self.nobs, self.log_det)) / -2
            )

    def unless_saturated(self, values: Any) -> Any:
        return np.where(self.n_params < self.nobs, values, np.nan)

    def penalized(self, measure: Callable[..., float], spare_rows: int = 0) -> Any:
        counts = np.asarray(self.n_params + self.dk_params)
        penalties = [
            measure(0.0, self.nobs, count)
            if self.nobs > 1 and not (spare_rows and self.nobs - count <= spare_rows)
            else np.nan
            for count in counts.ravel().tolist()
        ]
        return -2 * self.llf + np.reshape(penalties, counts.shape)


def _positive(values: Any) -> Any:
    return np.where(values > 0, values, np.nan)


@dataclass(frozen=True)
class Quantity:
    formula: Callable[[Statistics], Any]
    scale: Scale
    meaning: str
    needs: str = "more rows than parameters"
    is_criterion: bool = True
    maximised: bool = False
    cross_validated: bool = False

    def loss(self, values: Any) -> Any:
        return -values if self.maximised else values


QUANTITIES = {
    "n_params": Quantity(lambda s: s.n_params, "count", "number of parameters", is_criterion=False),
    "mse": Quantity(lambda s: s.mse, "error", "mean squared error on the rows fitted", is_criterion=False),
    "optimism": Quantity(lambda s: 2 * s.variance, "error", "how far mse understates the error", is_criterion=False),
    "cp": Quantity(lambda s: s.mse + 2 * s.variance, "error", "expected squared error on new y at the same x"),
    "rcp": Quantity(
        lambda s: s.mse + 2 * s.variance + s.random_x_excess,
        "error",
        "expected squared error at new x, if the regressors are Gaussian",
        needs="at least two more rows than parameters",
    ),
    "llf": Quantity(lambda s: s.llf, "likelihood", "log-likelihood", is_criterion=False),
    "aic": Quantity(lambda s: s.penalized(eval_measures.aic), "likelihood", "Akaike's information criterion"),
    "bic": Quantity(lambda s: s.penalized(eval_measures.bic), "likelihood", "Bayesian information criterion"),
    "aicc": Quantity(
        lambda s: s.penalized(eval_measures.aicc, spare_rows=1),
        "likelihood",
        "Akaike's criterion corrected for small samples",
        needs="at least two more rows than parameters, dk_params included",
    ),
    "hqic": Quantity(lambda s: s.penalized(eval_measures.hqic), "likelihood", "Hannan-Quinn information criterion"),
    "gcv": Quantity(lambda s: s.mse * (s.nobs / s.df_resid) ** 2, "error", "generalised cross-validation error"),
    "loocv": Quantity(
        lambda s: s.unless_saturated(s.loo_errors / s.nobs),
        "error",
        "mean squared error on each row, predicted from the others",
        needs="every leverage to be below 1",
        cross_validated=True,
    ),
    "rsquared_adj": Quantity(
        lambda s: 1 - s.rss / s.df_resid / _positive(s.total_variance),
        "fraction",
        "adjusted R-squared",
        needs="more rows than parameters, a response that varies, and an intercept in all models or in none",
        maximised=True,
    ),
    "mallows_cp": Quantity(
        lambda s: s.rss / _positive(s.mallows_sigma2) - s.nobs + 2 * s.n_params,
        "count",
        "Mallows' Cp, near n_params for a model without bias",
        needs="sigma2, or residuals left in the largest model",
    ),
    "group_cv": Quantity(
        lambda s: s.unless_saturated(s.group_errors / s.nobs),
        "error",
        "mean squared error on each group, predicted from the others",
        needs="a model that can be fitted without any one group",
        cross_validated=True,
    ),
}
CRITERIA = [name for name, quantity in QUANTITIES.items() if quantity.is_criterion]


def least(losses: Floats, n_params: Ints) -> Ints:
    """For each column of `losses` the row that wins: ties go to the smaller model, then the earlier; -1 if none."""
    order = np.argsort(n_params, kind="stable")
    losses = losses[order]
    best = np.fmin.reduce(losses, axis=0)
    tied = losses <= best + _TIE * np.abs(np.where(np.isfinite(best), best, 0))
    return np.where(np.isnan(best), -1, order[tied.argmax(axis=0)])


def linear_cost(criterion: str, like: Statistics, most_params: int, typical_rss: float) -> tuple[Floats, Floats]:
    """Slopes and intercepts by p such that slope * RSS + intercept ranks models as the criterion does.

    Both are at least zero and rise with p. The slope is infinite where the criterion is undefined.
    """
    quantity, n_params = QUANTITIES[criterion], np.arange(most_params + 1)
    at_zero, at_typical = (
        quantity.loss(quantity.formula(replace(like, n_params=n_params, rss=np.full(len(n_params), rss))))
        for rss in (0.0, typical_rss)
    )
    if quantity.scale == "likelihood":
        slopes, intercepts = np.exp(np.minimum((at_typical - at_typical[0]) / like.nobs, 300)), np.zeros(len(n_params))
    else:
        slopes, intercepts = (at_typical - at_zero) / typical_rss, at_zero - at_zero[0]
    return np.where(np.isnan(slopes), np.inf, slopes), np.nan_to_num(intercepts)
