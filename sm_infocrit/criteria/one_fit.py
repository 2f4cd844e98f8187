"""The criteria of one fit, and their attachment to statsmodels' results."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.discrete.discrete_model import BinaryResults, PoissonResults
from statsmodels.genmod.generalized_linear_model import GLMResults
from statsmodels.regression.linear_model import RegressionResults

from ..arguments import noise_variance, whole_number
from ..likelihoods.glm import GLM
from ..likelihoods.least_squares import LeastSquares
from ..linalg.validation import validate
from .reading import GLMFit, LeastSquaresFit, UnsupportedFitError, read_fit
from .table import QUANTITIES, Statistics

_OF_SEVERAL = ("ebic", "mallows_cp", "group_cv")
_OF_ONE_FIT = [name for name in LeastSquares.columns if name not in _OF_SEVERAL]


def optimism(fit: Any, *, sigma2: float | None = None, random_x: bool = False) -> float:
    """How far the training error understates the error on new data: 2 s^2 p / n.

    Also the property ``fit.optimism``.

    Parameters
    ----------
    fit : RegressionResults
        An OLS, WLS, GLS, GLM, Logit, Probit or Poisson result. For the last four the error is the mean deviance,
        and the dispersion takes the place of the noise variance.
    sigma2 : float, optional
        The known noise variance. By default RSS / (n - p).
    random_x : bool, default False
        Let the new data have new, Gaussian regressors too, which gives ``rcp - mse``.

    Returns
    -------
    float
        NaN, with a warning, where there are too few rows.

    Examples
    --------
    >>> import statsmodels.formula.api as smf
    >>> import sm_infocrit as ic
    >>> fit = smf.ols("y ~ x", ic.datasets.load_curve()).fit()
    >>> round(ic.optimism(fit, sigma2=0.75), 6)
    0.1
    """
    statistics = _statistics(_for_rcp(fit) if random_x else read_fit(fit), sigma2)
    value = QUANTITIES["optimism"].formula(statistics) + (
        statistics.random_x_excess if random_x else 0
    )
    return _reported({"rcp" if random_x else "optimism": value}, statistics)[0]


def cp(fit: Any, *, sigma2: float | None = None) -> float:
    """The expected squared error on new responses at the same regressors: mse + optimism.

    Also the property ``fit.cp``. It is on the scale of the squared error, unlike Mallows' Cp in leaps.

    Parameters
    ----------
    fit : RegressionResults
        An OLS, WLS, GLS, GLM, Logit, Probit or Poisson result. For the last four the error is the mean deviance,
        and the dispersion takes the place of the noise variance.
    sigma2 : float, optional
        The known noise variance. By default RSS / (n - p), which gives Akaike's FPE.

    Returns
    -------
    float
        NaN, with a warning, where there are too few rows.

    Examples
    --------
    >>> import statsmodels.formula.api as smf
    >>> import sm_infocrit as ic
    >>> fit = smf.ols("y ~ x", ic.datasets.load_curve()).fit()
    >>> round(fit.cp, 6), round(ic.cp(fit, sigma2=1e-4), 6)
    (0.000718, 0.000641)
    """
    statistics = _statistics(read_fit(fit), sigma2)
    return _reported({"cp": QUANTITIES["cp"].formula(statistics)}, statistics)[0]


def rcp(fit: Any, *, sigma2: float | None = None) -> float:
    """The expected squared error at new regressors: cp + (s^2 p / n)(p + 1) / (n - p - 1).

    Also the property ``fit.rcp``. It assumes Gaussian regressors and a model without bias.

    Parameters
    ----------
    fit : RegressionResults
        An OLS, WLS or GLS result.
    sigma2 : float, optional
        The known noise variance. By default RSS / (n - p).

    Returns
    -------
    float
        NaN, with a warning, where there are too few rows.

    Examples
    --------
    >>> import statsmodels.formula.api as smf
    >>> import sm_infocrit as ic
    >>> round(smf.ols("y ~ x", ic.datasets.load_curve()).fit().rcp, 6)
    0.000723
    """
    statistics = _statistics(_for_rcp(fit), sigma2)
    return _reported({"rcp": QUANTITIES["rcp"].formula(statistics)}, statistics)[0]


def criteria(fit: Any, *, sigma2: float | None = None, dk_params: int = 0) -> pd.Series:
    """Every criterion of one fit.

    Parameters
    ----------
    fit : RegressionResults
        An OLS, WLS, GLS, GLM, Logit, Probit or Poisson result. For the last four the error is the mean deviance,
        and the dispersion takes the place of the noise variance.
    sigma2 : float, optional
        The known noise variance, for `optimism`, `cp` and `rcp`.
    dk_params : int, default 0
        Extra parameters counted by `aic`, `bic`, `aicc` and `hqic`. 1 counts the variance, as R does.

    Returns
    -------
    Series
        n_params, mse, optimism, cp, rcp, llf, aic, bic, aicc, hqic, gcv, loocv and rsquared_adj. A GLM has
        deviance for mse, and lacks rcp, gcv and rsquared_adj.
        An undefined value is NaN, with a warning that says why.

    Examples
    --------
    >>> import statsmodels.formula.api as smf
    >>> import sm_infocrit as ic
    >>> fit = smf.ols("y ~ x", ic.datasets.load_curve()).fit()
    >>> ic.criteria(fit)[["n_params", "aic"]].round(2).to_dict()
    {'n_params': 2.0, 'aic': -132.05}
    """
    solved = read_fit(fit)
    solved.require_data()
    if isinstance(solved, GLMFit):
        statistics = replace(
            _statistics(solved, sigma2, ["loocv"]), dk_params=whole_number(dk_params, "dk_params")
        )
        names = [name for name in GLM.columns if name not in _OF_SEVERAL]
        return pd.Series(
            _reported({name: QUANTITIES[name].formula(statistics) for name in names}, statistics),
            names,
        )
    triangle, columns = (solution := solved.solution()).triangle, solution.columns
    total_variance = triangle.total_variance(triangle.has_constant(columns))
    statistics = replace(
        _statistics(solved, sigma2),
        dk_params=whole_number(dk_params, "dk_params"),
        log_det=solved.log_det,
        total_variance=solved.total_variance if solved.is_whitened else total_variance,
        given_llf=solved.llf if solved.rank_and_rss()[2] else None,
    )
    if hasattr(solved.model, "absorption"):
        statistics = replace(statistics, loocv=solved.results.loocv)
    elif not solved.is_whitened and not solved.n_hidden:
        loocv = validate(triangle, triangle.chains([columns]), "loocv").errors[0, 0]
        statistics = replace(statistics, loocv=loocv * (statistics.deviance > 0))
    values = {name: QUANTITIES[name].formula(statistics) for name in _OF_ONE_FIT}
    return pd.Series(_reported(values, statistics), index=_OF_ONE_FIT)


def _for_rcp(fit: Any) -> LeastSquaresFit:
    if isinstance(solved := read_fit(fit), GLMFit):
        raise UnsupportedFitError(
            "rcp is for least squares only. For the error at new x, see loocv in criteria(fit)."
        )
    return solved


def _statistics(
    solved: LeastSquaresFit | GLMFit, sigma2: float | None, validations: Sequence[str] = ()
) -> Statistics:
    sigma2 = None if sigma2 is None else noise_variance(sigma2)
    if isinstance(solved, GLMFit):
        nobs, own = solved.measure(GLM(family=solved.family, scale=solved.scale), list(validations))
        loocv = own.validated["loocv"].loss if validations else np.nan
        return Statistics(
            nobs,
            own.n_params,
            own.deviance,
            sigma2 or own.dispersion,
            loocv=loocv,
            given_llf=own.llf,
        )
    rank, rss, _ = solved.rank_and_rss()
    return Statistics(solved.nobs, rank + solved.n_hidden, rss, sigma2)


def _reported(values: dict[str, Any], statistics: Statistics) -> list[float]:
    reasons = [
        f"{name} needs {QUANTITIES[name].needs}"
        for name, value in values.items()
        if np.isnan(value)
    ]
    if reasons:
        message = (
            f"Undefined for a fit of {statistics.n_params} parameters on {statistics.nobs} rows: "
            f"{'; '.join(reasons)}."
        )
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return [float(value) for value in values.values()]


def attach_properties() -> None:
    for results_class in (RegressionResults, GLMResults, BinaryResults, PoissonResults):
        for function in (optimism, cp, rcp):
            if not hasattr(results_class, function.__name__):
                setattr(results_class, function.__name__, property(function))
