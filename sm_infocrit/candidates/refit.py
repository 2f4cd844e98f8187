"""Fitting a candidate with statsmodels, and checking that the fit is the one in the table."""

import copy
import warnings
from typing import Any

import numpy as np
from statsmodels.regression.linear_model import OLS, OLSResults, RegressionResults, RegressionResultsWrapper

from ..fits.least_squares import LeastSquares, lost_precision, same_rss
from ..numerics.criteria import likelihood_constant


def fit_model(model: Any, rank: int, cov_type: str | None, cov_kwds: dict[str, Any] | None) -> Any:
    options = {"cov_type": cov_type or "nonrobust", "cov_kwds": copy.deepcopy(cov_kwds)}
    if 0 < rank == model.exog.shape[1]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The design matrix is rank-deficient")  # check_fit says why
            return model.fit(**options)
    # What `fit` does, but cut at the known rank: on many rows it can take rounding noise for an aliased column.
    left, singular_values, right = np.linalg.svd(model.wexog, full_matrices=False)
    model.pinv_wexog = right[:rank].T / singular_values[:rank] @ left[:, :rank].T
    model.normalized_cov_params = model.pinv_wexog @ model.pinv_wexog.T
    model.wexog_singular_values, model.rank = singular_values, rank
    results_class = OLSResults if isinstance(model, OLS) else RegressionResults
    params = model.pinv_wexog @ model.wendog
    return RegressionResultsWrapper(results_class(model, params, model.normalized_cov_params, **options))


def check_fit(fit: Any, rank: int, rss: float) -> Any:
    solved, model = LeastSquares(fit), fit.model
    ssr = float(fit.ssr)
    if model.rank != rank or not same_rss(ssr, rss, float(model.wendog @ model.wendog)):
        raise ValueError(
            f"The table is right, but this candidate cannot be fitted. {lost_precision(model, ssr, rank, rss)}"
        )
    if rss > 0:
        expected = solved.nobs * np.log(ssr / solved.nobs) + likelihood_constant(solved.nobs, solved.log_det)
        if not np.isclose(-2 * solved.llf, expected, rtol=1e-9, atol=1e-9 * solved.nobs):
            raise ValueError(
                f"statsmodels reports the log-likelihood {solved.llf:.10g}, but the RSS implies {expected / -2:.10g}. "
                "Use a plain OLS, WLS or GLS model."
            )
    return fit
