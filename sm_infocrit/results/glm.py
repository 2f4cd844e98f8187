"""An ordinary GLM result with our solution, which holds in any units, and our covariance."""

import copy
import warnings
from typing import Any

import pandas as pd
from statsmodels.genmod.generalized_linear_model import GLM, GLMResults, GLMResultsWrapper
from statsmodels.tools.sm_exceptions import DomainWarning

from ..inference.predictor import Predictor
from ..internals import forget_computed, unwrapped
from ..likelihoods import glm
from ..numerics.covariance import Covariance
from ..storage.fits import portable_fit
from .parts import formula_model, set_covariance


def glm_result(predictor: Predictor, covariance: Covariance) -> Any:
    """What `smf.glm` gives, but evaluated on all rows and then cut to those fitted."""
    likelihood, encoding, solution = predictor.likelihood, predictor.encoding, predictor.solution
    assert isinstance(likelihood, glm.GLM)
    endog = pd.DataFrame(
        {code: encoding.responses[code][encoding.rows, 0] for code in predictor.model.responses},
        encoding.index,
    )
    roles = {"var_weights": "weights", "offset": "offset", "exposure": "exposure"}
    options = {
        key: values[encoding.rows]
        for key, role in roles.items()
        if (values := encoding.dataset.numbers(role)) is not None
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DomainWarning)  # the fit is known to lie inside it
        model = formula_model(
            GLM, predictor, endog=endog, family=copy.deepcopy(likelihood.family.source), **options
        )
    model.df_model, model.df_resid, model.scaletype = solution.n_params - 1, solution.df_resid, None
    model.mu, model.weights, model.scale = (
        predictor.means(encoding),
        solution.triangle.design.weights,
        likelihood.scale_of_llf(solution),
    )
    results = GLMResults(
        model, solution.coefficients.copy(), solution.root @ solution.root.T, model.scale
    )
    results.method, results.converged = "IRLS", True
    results.mle_settings, results.fit_history = (
        {"optimizer": "IRLS"},
        {"iteration": solution.triangle.design.n_steps, "deviance": [results.deviance]},
    )
    if covariance.kind != "nonrobust":
        set_covariance(results, covariance, covariance.of(solution, model.scale))
    return GLMResultsWrapper(results)


def with_covariance(
    fit: Any, frame: pd.DataFrame, predictor: Predictor, covariance: Covariance
) -> Any:
    """A copy of someone's fit, with other errors."""
    other = portable_fit(fit, frame)
    results, solution = unwrapped(other), predictor.solution
    forget_computed(results)
    set_covariance(
        results, covariance, covariance.of(solution, predictor.likelihood.scale_of_llf(solution))
    )
    return other
