"""The effective degrees of freedom of a penalised fit, which take the place of its parameters.

They are the trace of the derivative of the fitted values in the response. By Stein's lemma the
optimism is then 2 s^2 df / n, as for least squares. For the elastic net, with A the columns whose
coefficients are not zero and L their ridge penalties, df = trace(A (A'A + L)^-1 A').

References
----------
Efron (2004), The estimation of prediction error: covariance penalties and cross-validation.

Tibshirani and Taylor (2012), Degrees of freedom in lasso problems.
"""

from typing import Any

import numpy as np
from statsmodels.base.elastic_net import RegularizedResults
from statsmodels.gam.generalized_additive_model import GLMGam
from statsmodels.regression.linear_model import GLS, GLSAR, WLS

from ..arguments import brief
from ..internals import unwrapped
from ..likelihoods.glm import GLM
from ..linalg.arrays import EPS, Floats, positive_norms
from ..linalg.design import Design
from ..linalg.family import Family
from .reading import GLMFit, LeastSquaresFit, UnsupportedFitError
from .table import Statistics

# Of the penalty's gradient, by which that of the RSS may differ: coordinate descent stops early.
_GRADIENT_TOLERANCE = 0.25
_ROUNDING = 1e-7  # a cosine between a column and the residuals


def penalised_statistics(fit: Any, alpha: Any, l1_weight: Any) -> Statistics | None:
    """What cp and the optimism need; None for a fit that has no such penalty."""
    results = unwrapped(fit)
    model = getattr(results, "model", None)
    is_least_squares = isinstance(model, WLS | GLS) and not isinstance(model, GLSAR)
    if isinstance(results, RegularizedResults) and is_least_squares:
        return _of_elastic_net(LeastSquaresFit(results, model), alpha, l1_weight)
    if alpha is not None or l1_weight is not None:
        raise UnsupportedFitError(
            "alpha and L1_wt are for fit_regularized of OLS, WLS or GLS, without refit=True. "
            "simulate_optimism measures the optimism of any other procedure."
        )
    if isinstance(model, GLMGam):
        return _of_gam(GLMFit(results, model, Family.of(model.family)))
    return None


def _of_gam(fit: GLMFit) -> Statistics:
    results = fit.results
    has_weights = any(values is not None for values in (fit.weights, fit.frequencies, fit.trials))
    if has_weights or np.any(getattr(fit.model, "data_weights", 1) != 1):
        raise UnsupportedFitError(
            "GLMGam does not count weights or trials alike in its fit and in its hat matrix, so "
            "this fit has no cp. Use simulate_optimism, or select_degree with weights= and ns."
        )
    df = float(results.get_hat_matrix_diag(observed=False).sum())
    design = Design.of_arrays({}, fit.model.endog.astype(float))
    likelihood = GLM(family=fit.family, scale=fit.scale)
    dispersion = likelihood.estimate_dispersion(design, results.pearson_chi2, fit.nobs - df)
    return Statistics(fit.nobs, df, results.deviance, dispersion.value)


def _of_elastic_net(fit: LeastSquaresFit, alpha: Any, l1_weight: Any) -> Statistics:
    fit.require_data()
    model = fit.model
    coefficients = np.asarray(fit.results.params, dtype=float)
    lasso, ridge = _penalties(fit, alpha, l1_weight)
    residuals = model.wendog - model.wexog @ coefficients

    is_active = (coefficients != 0) | (lasso == 0)
    lengths = positive_norms(model.wexog[:, is_active])
    columns = model.wexog[:, is_active] / lengths
    gradient = (lasso * np.sign(coefficients) + ridge * coefficients)[is_active] / lengths
    allowed = _GRADIENT_TOLERANCE * np.linalg.norm(gradient) + _ROUNDING * np.linalg.norm(
        model.wendog
    )
    if not np.linalg.norm(residuals @ columns - gradient) <= allowed:
        raise UnsupportedFitError(
            f"The coefficients are not the elastic net's for alpha={brief(alpha)} and "
            f"L1_wt={brief(l1_weight)}. Pass the values that fit_regularized had. If these are "
            "they, it stopped early: raise its maxiter, or centre and scale the regressors."
        )

    augmented = np.vstack([columns, np.diag(np.sqrt(ridge[is_active]) / lengths)])
    basis, sizes, _ = np.linalg.svd(augmented, full_matrices=False)
    is_kept = sizes > max(augmented.shape) * EPS
    df = float(np.square(basis[: len(columns), is_kept]).sum())
    return Statistics(fit.nobs, df, float(residuals @ residuals))


def _penalties(fit: LeastSquaresFit, alpha: Any, l1_weight: Any) -> tuple[Floats, Floats]:
    """Each coefficient's l and r, where the fit minimises RSS / 2 + l |b| + r b^2 / 2."""
    if alpha is None or l1_weight is None:
        raise UnsupportedFitError(
            "A result of fit_regularized does not keep its penalty. Pass it again, as in "
            "cp(fit, alpha=0.1, L1_wt=1)."
        )
    model = fit.model
    alphas = np.asarray(alpha, dtype=float)
    if (
        alphas.shape not in ((), model.wexog.shape[1:])
        or not (alphas >= 0).all()
        or not 0 <= l1_weight <= 1
    ):
        raise ValueError(
            "alpha must be a number or one for each column, none below 0, and L1_wt must be from "
            f"0 to 1; got {brief(alpha)} and {brief(l1_weight)}."
        )
    weights = fit.weights  # statsmodels multiplies alpha by their sum
    if fit.covariance is not None:
        weights = 1 / fit.covariance.diagonal()
    total = fit.nobs if weights is None else weights.sum()
    penalties = np.broadcast_to(total * alphas, model.wexog.shape[1])
    return l1_weight * penalties, (1 - l1_weight) * penalties
