"""Every column of a table, defined once.

With n rows, p parameters, mse = RSS / n and a noise variance s^2:

    cp      mse + 2 s^2 p / n                             Mallows (1973)
    rcp     cp + s^2 (p / n) (p + 1) / (n - p - 1)        Rosset and Tibshirani (2020)
    gcv     mse / (1 - p / n)^2                           Craven and Wahba (1979)
    aic     -2 llf + 2 p                                  Akaike (1974)
    aicc    -2 llf + 2 p n / (n - p - 1)                  Hurvich and Tsai (1989)
    bic     -2 llf + p log n                              Schwarz (1978)
    hqic    -2 llf + 2 p log log n                        Hannan and Quinn (1979)
    ebic    bic + 2 log C(M, m), for m terms out of M     Chen and Chen (2008)
    ehqic   -2 llf + 2 p log log n * n / (n - p - 1) + 2 log C(M, min(m, M / 2))

ehqic joins the small-sample correction of hqic (McQuarrie and Tsai, 1998) to the extension of ebic,
which it takes once for the main effects and once for the interactions.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy import special

from ..linalg.arrays import Floats, Ints

Units = Literal["error", "likelihood", "fraction", "count"]
# Losses within this share of each other differ only by rounding.
_TIE = 1e-12
# exp() of more than this would overflow once it is multiplied by an RSS.
_LARGEST_EXPONENT = 300


def likelihood_constant(nobs: int, log_det: Any) -> Any:
    """-2 llf - n log(mse). `log_det` is log|Sigma|: minus the summed log weights under WLS."""
    return nobs * (1 + np.log(2 * np.pi)) + log_det


@dataclass(frozen=True)
class Statistics:
    """What the criteria need to know of some fits.

    Arrays broadcast, so one call serves many models and draws.
    """

    nobs: int
    n_params: Any = None
    deviance: Any = None  # the RSS, under least squares
    sigma2: Any = None  # None: each model's own estimate
    mallows_sigma2: Any = np.nan
    dk_params: float = 0
    log_det: Any = 0.0
    total_variance: float = np.nan
    loocv: Any = np.nan
    group_cv: Any = np.nan
    rho: Any = np.nan
    std_error: Any = np.nan
    given_llf: Any = None  # None: the Gaussian one, from the RSS
    n_terms: Any = 0  # of the `n_searched` that there were to choose from
    n_searched: int = 0
    n_interactions: Any = 0  # among the `n_terms`
    n_interactions_searched: int = 0
    quasi_scale: float = 1.0  # turns llf into a quasi-likelihood, where a family's scale is wrong
    overdispersion: float = 1.0  # of whole counts over their family's variance, if significant

    @property
    def df_resid(self) -> Any:
        return _positive(self.nobs - self.n_params)

    @property
    def mse(self) -> Any:
        return self.deviance / self.nobs

    @property
    def noise_variance(self) -> Any:
        return self.deviance / self.df_resid if self.sigma2 is None else self.sigma2

    @property
    def variance(self) -> Any:
        """s^2 p / n: the variance of the fitted values, on average."""
        return self.noise_variance * (self.n_params / self.nobs)

    @property
    def random_x_excess(self) -> Any:
        return self.variance * ((self.n_params + 1) / _positive(self.df_resid - 1))

    @property
    def llf(self) -> Any:
        if self.given_llf is not None:
            return self.given_llf + self.unless_saturated(0)
        with np.errstate(divide="ignore"):
            constant = self.unless_saturated(likelihood_constant(self.nobs, self.log_det))
            return (self.nobs * np.log(self.mse) + constant) / -2

    def unless_saturated(self, values: Any) -> Any:
        return np.where(self.n_params < self.nobs, values, np.nan)

    def penalized(self, each: Any) -> Any:
        """-2 llf, and `each` for every parameter counted."""
        return -2 * self.llf + each * (self.n_params + self.dk_params)

    @property
    def small_sample_factor(self) -> Any:
        """n / (n - p - 1), by which a corrected criterion multiplies its penalty."""
        return self.nobs / _positive(self.nobs - self.n_params - self.dk_params - 1)

    @property
    def ebic(self) -> Any:
        penalty = np.log(self.nobs) * (self.n_params + self.dk_params)
        return -2 * self.llf / self.quasi_scale + (penalty + 2 * self.log_n_subsets)

    @property
    def log_n_subsets(self) -> Any:
        """The log of the number of ways to choose as many terms."""
        return _log_choose(self.n_searched, self.n_terms)

    @property
    def ehqic(self) -> Any:
        return -2 * self.llf / self.quasi_scale + self.hq_penalty + 2 * self.log_n_models

    @property
    def hq_penalty(self) -> Any:
        """Hannan and Quinn's, corrected. Below 16 rows it would be less than that of aicc."""
        each = 2 * np.log(max(np.log(self.nobs), np.e))
        return each * self.small_sample_factor * (self.n_params + self.dk_params)

    @property
    def log_n_models(self) -> Any:
        """The log of the number of ways to choose as many main effects and as many interactions.

        A count stops at half of those searched, so that a further term never lowers the penalty.
        """
        n_main = self.n_terms - self.n_interactions
        n_main_searched = self.n_searched - self.n_interactions_searched
        main = _log_choose(n_main_searched, np.minimum(n_main, n_main_searched // 2))
        n_interactions = np.minimum(self.n_interactions, self.n_interactions_searched // 2)
        return main + _log_choose(self.n_interactions_searched, n_interactions)

    def losses(self, criterion: str, **changes: Any) -> Any:
        """A criterion's values with lower being better, for other models."""
        quantity = QUANTITIES[criterion]
        return quantity.loss(quantity.formula(replace(self, **changes)))


def _positive(values: Any) -> Any:
    return np.where(values > 0, values, np.nan)


def _log_choose(total: int, count: Any) -> Any:
    return -np.log(total + 1) - special.betaln(count + 1, total - count + 1)


@dataclass(frozen=True)
class Quantity:
    """One column of a table. `needs` completes the sentence "It needs ..." where it is NaN."""

    formula: Callable[[Statistics], Any]
    scale: Units
    meaning: str
    needs: str = "more rows than parameters"
    is_criterion: bool = True
    maximised: bool = False
    cross_validated: bool = False

    def loss(self, values: Any) -> Any:
        """The values with lower being better."""
        return -values if self.maximised else values


QUANTITIES = {
    "n_params": Quantity(lambda s: s.n_params, "count", "number of parameters", is_criterion=False),
    "mse": Quantity(
        lambda s: s.mse, "error", "mean squared error on the rows fitted", is_criterion=False
    ),
    "deviance": Quantity(
        lambda s: s.deviance, "count", "deviance on the rows fitted", is_criterion=False
    ),
    "rho": Quantity(
        lambda s: s.rho, "fraction", "autocorrelation of the errors", is_criterion=False
    ),
    "optimism": Quantity(
        lambda s: 2 * s.variance,
        "error",
        "how far the training error understates the error",
        is_criterion=False,
    ),
    "cp": Quantity(
        lambda s: s.mse + 2 * s.variance, "error", "expected {loss} on new y at the same x"
    ),
    "rcp": Quantity(
        lambda s: s.mse + 2 * s.variance + s.random_x_excess,
        "error",
        "expected squared error at new x, if the regressors are Gaussian",
        needs="at least two more rows than parameters",
    ),
    "llf": Quantity(lambda s: s.llf, "likelihood", "log-likelihood", is_criterion=False),
    "aic": Quantity(lambda s: s.penalized(2), "likelihood", "Akaike's information criterion"),
    "bic": Quantity(
        lambda s: s.penalized(np.log(s.nobs)), "likelihood", "Bayesian information criterion"
    ),
    "aicc": Quantity(
        lambda s: s.penalized(2 * s.small_sample_factor),
        "likelihood",
        "Akaike's criterion corrected for small samples",
        needs="at least two more rows than parameters, dk_params included",
    ),
    "hqic": Quantity(
        lambda s: s.penalized(2 * np.log(_positive(np.log(s.nobs)))),
        "likelihood",
        "Hannan-Quinn information criterion",
    ),
    "ebic": Quantity(
        lambda s: s.ebic,
        "likelihood",
        "bic, extended by the number of subsets of the same size",
    ),
    "ehqic": Quantity(
        lambda s: s.ehqic,
        "likelihood",
        "hqic, corrected for small samples and extended by the number of subsets of the same size",
        needs="at least two more rows than parameters, dk_params included",
    ),
    "gcv": Quantity(
        lambda s: s.mse * (s.nobs / s.df_resid) ** 2, "error", "generalised cross-validation error"
    ),
    "loocv": Quantity(
        lambda s: s.unless_saturated(s.loocv),
        "error",
        "mean {loss} on each row, predicted from the others",
        needs="every leverage to be below 1, independent errors, and a column for every parameter",
        cross_validated=True,
    ),
    "rsquared_adj": Quantity(
        lambda s: 1 - s.deviance / s.df_resid / _positive(s.total_variance),
        "fraction",
        "adjusted R-squared",
        needs="more rows than parameters, a response that varies, and an intercept in all models "
        "or in none",
        maximised=True,
    ),
    "mallows_cp": Quantity(
        lambda s: s.deviance / _positive(s.mallows_sigma2) - s.nobs + 2 * s.n_params,
        "count",
        "Mallows' Cp, near n_params for a model without bias",
        needs="sigma2, or residuals left in the largest model",
    ),
    "group_cv": Quantity(
        lambda s: s.unless_saturated(s.group_cv),
        "error",
        "mean {loss} on each group, predicted from the others",
        needs="a model that can be fitted without any one group",
        cross_validated=True,
    ),
    "std_error": Quantity(
        lambda s: s.std_error, "error", "standard error of the criterion", is_criterion=False
    ),
}
CRITERIA = [name for name, quantity in QUANTITIES.items() if quantity.is_criterion]


def least(losses: Floats, n_params: Ints) -> Ints:
    """For each column of `losses`, the row that wins, or -1 if none has a value.

    Ties go to the smaller model, and then to the earlier.
    """
    order = np.argsort(n_params, kind="stable")
    losses = losses[order]
    best = np.fmin.reduce(losses, axis=0)
    tied = losses <= best + _TIE * np.abs(np.where(np.isfinite(best), best, 0))
    return np.where(np.isnan(best), -1, order[tied.argmax(axis=0)])


def linear_cost(
    criterion: str, like: Statistics, most_params: int, typical_rss: float
) -> tuple[Floats, Floats, Floats]:
    """Slopes and intercepts by p, and factors by term count, that rank as the criterion does.

    The cost is (slope * RSS + intercept) * factor. Slopes and intercepts are at least zero and rise
    with p, and the slope is infinite where the criterion is undefined.
    """
    n_params = np.arange(most_params + 1)
    n_terms = np.arange(like.n_searched + 1)

    def losses_by_params(rss: float) -> Any:
        return like.losses(criterion, n_params=n_params, deviance=np.full(len(n_params), rss))

    at_typical = losses_by_params(typical_rss)
    if QUANTITIES[criterion].scale == "likelihood":
        # n log(RSS) + penalty ranks as RSS * exp(penalty / n) does.
        penalties = at_typical - at_typical[0]
        slopes = np.exp(np.minimum(penalties / like.nobs, _LARGEST_EXPONENT))
        intercepts = np.zeros(len(n_params))
        no_params = np.zeros_like(n_terms)
        by_terms = like.losses(criterion, n_params=no_params, deviance=typical_rss, n_terms=n_terms)
        factors = np.exp(np.nan_to_num(by_terms - by_terms[0]) / like.nobs)
    else:
        at_zero = losses_by_params(0.0)
        slopes = (at_typical - at_zero) / typical_rss
        intercepts = at_zero - at_zero[0]
        factors = np.ones(len(n_terms))
    return np.where(np.isnan(slopes), np.inf, slopes), np.nan_to_num(intercepts), factors
