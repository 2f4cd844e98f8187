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

# statsmodels judges the rank of a robust covariance in the units given, so standard errors that
# differ by more than this factor can spoil its F test.
_MOST_UNEQUAL_ERRORS = 1e5


def least_squares_result(predictor: Predictor, covariance: Covariance) -> Any:
    """What `smf.ols` or `smf.wls` gives, but evaluated on all rows and then cut to those fitted."""
    weights = predictor.design.weights
    solution = predictor.solution
    has_constant = solution.triangle.has_constant(solution.columns)
    if weights is None:
        model = formula_model(OLS, predictor, hasconst=has_constant)
    else:
        model = formula_model(WLS, predictor, weights=weights.copy(), hasconst=has_constant)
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
    """What `model.fit` does, given the solution.

    `rows` are those of the model that the solution has. `n_hidden` parameters have no columns.
    """
    triangle = solution.triangle
    pseudoinverse = np.zeros(model.wexog.shape[::-1])
    pseudoinverse[:, rows] = solution.influence(np.eye(len(solution.columns)))
    positions = triangle.locate(solution.columns)
    factor = triangle.matrix[:, positions] * triangle.scales[positions]

    model.pinv_wexog = pseudoinverse
    model.normalized_cov_params = solution.root @ solution.root.T
    model.wexog_singular_values = np.linalg.svd(factor, compute_uv=False)
    model.rank = solution.span.rank
    model.df_model = float(solution.n_params - model.k_constant)
    model.df_resid = float(solution.df_resid - n_hidden)

    if results_class is None:
        results_class = OLSResults if isinstance(model, OLS) else RegressionResults
    results = results_class(model, solution.coefficients.copy(), model.normalized_cov_params)
    if covariance.kind != "nonrobust":
        n_counted = covariance.n_counted(solution) + n_hidden
        set_covariance(results, covariance, covariance.of(solution, np.nan, n_counted))
        errors = _standard_errors(results)
        if len(errors) > 1 and errors.max() > _MOST_UNEQUAL_ERRORS * errors.min():
            set_robust_f_test(results)
    results.use_t = covariance.use_t
    return RegressionResultsWrapper(results)


def set_robust_f_test(results: Any) -> None:
    """Test all the coefficients but the intercept, each in units of its standard error."""
    errors = _standard_errors(results)
    if len(errors) == 0 or not errors.min() > 0:
        return
    is_slope = np.arange(len(errors)) != results.model.data.const_idx
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that few clusters leave the covariance singular
        test = results.f_test(np.diag(1 / errors)[is_slope])
    cache_of(results).update(fvalue=float(np.squeeze(test.fvalue)), f_pvalue=float(test.pvalue))


def _standard_errors(results: Any) -> Floats:
    return np.asarray(np.sqrt(np.abs(results.cov_params_default.diagonal())))
