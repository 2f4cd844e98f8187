"""OLS and WLS results with our solution, which holds in any units, and our covariance."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import (
    OLS,
    WLS,
    OLSResults,
    RegressionResults,
    RegressionResultsWrapper,
)

from ..fits.reading import LeastSquaresFit
from ..inference.predictor import Predictor
from ..internals import cache_of
from ..numerics.arrays import Bools, Floats
from ..numerics.covariance import Covariance
from ..numerics.solution import Solution
from ..storage.fits import portable_fit
from .parts import formula_model, set_covariance


def least_squares_result(predictor: Predictor, covariance: Covariance) -> Any:
    """What `smf.ols` or `smf.wls` gives, but evaluated on all rows and then cut to those fitted."""
    weights, solution = predictor.design.weights, predictor.solution
    options = {"hasconst": solution.triangle.has_constant(solution.columns)}
    if weights is None:
        model = formula_model(OLS, predictor, **options)
    else:
        model = formula_model(WLS, predictor, weights=weights.copy(), **options)
    return solved_result(model, solution, covariance)


def with_our_solution(
    fit: Any, frame: pd.DataFrame, solution: Solution, covariance: Covariance
) -> Any:
    """Someone's fit, solved again. It is left as it was."""
    solved = LeastSquaresFit.of(fit)
    model = portable_fit(fit, frame).model
    return solved_result(model, solution, covariance, solved.rows, solved.n_hidden)


def solved_result(
    model: Any,
    solution: Solution,
    covariance: Covariance,
    rows: Bools | slice = slice(None),
    n_hidden: int = 0,
    results_class: type | None = None,
) -> Any:
    """What `model.fit` does. `rows` are the model's that the solution has; `n_hidden` parameters have no columns."""
    triangle, identity = solution.triangle, np.eye(len(solution.columns))
    model.pinv_wexog = np.zeros(model.wexog.shape[::-1])
    model.pinv_wexog[:, rows] = solution.influence(identity)
    model.normalized_cov_params = solution.root @ solution.root.T
    positions = triangle.locate(solution.columns)
    model.wexog_singular_values = np.linalg.svd(
        triangle.matrix[:, positions] * triangle.scales[positions], compute_uv=False
    )
    model.rank = solution.span.rank
    model.df_model = float(solution.n_params - model.k_constant)
    model.df_resid = float(solution.df_resid - n_hidden)
    results_class = results_class or (OLSResults if isinstance(model, OLS) else RegressionResults)
    results = results_class(model, solution.coefficients.copy(), model.normalized_cov_params)
    if covariance.kind != "nonrobust":
        count = covariance.n_counted(solution) + n_hidden
        set_covariance(results, covariance, covariance.of(solution, np.nan, count))
        steady_f_test(results)
    results.use_t = covariance.use_t
    return RegressionResultsWrapper(results)


def steady_f_test(results: Any, always: bool = False) -> None:
    """statsmodels judges the rank of a robust covariance in the units given, so very unequal ones spoil its F test."""
    errors: Floats = np.sqrt(np.abs(results.cov_params_default.diagonal()))
    if (
        len(errors) > 1 - always
        and errors.min() > 0
        and (always or errors.max() > 1e5 * errors.min())
    ):
        slopes = np.arange(len(errors)) != results.model.data.const_idx
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that few clusters leave it singular
            test = results.f_test(np.diag(1 / errors)[slopes])
        cache_of(results).update(fvalue=float(np.squeeze(test.fvalue)), f_pvalue=float(test.pvalue))
