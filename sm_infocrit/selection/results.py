"""The statsmodels result of a candidate, or of the reference model."""

from typing import Any

from ..criteria.reading import LeastSquaresFit
from ..inference.reference import Reference
from ..likelihoods.absorbed import absorbed_result
from ..likelihoods.ar1 import AR1
from ..likelihoods.glm import GLM
from ..likelihoods.predictor import Predictor, check_against_table
from ..likelihoods.results import (
    ar1_result,
    glm_result,
    least_squares_result,
    with_covariance,
    with_our_solution,
)
from ..linalg.covariance import Covariance
from ..search.fits import Fitted
from ..search.run import Outcome


def result_of(outcome: Outcome, position: int, predictor: Predictor) -> Any:
    """A user's own fit comes back as it is, unless it is inexact or other errors are named."""
    search = outcome.request.search
    covariance = outcome.covariance
    if isinstance(search, Fitted):
        fit = search.fits[position]
        if not covariance.is_named and _is_exact(fit, predictor):
            return fit
        fit = _solved_again(search, position, predictor, covariance)
    else:
        fit = _new_result(predictor, covariance)
    if predictor.likelihood.is_gaussian:
        check_against_table(outcome, position, predictor, fit.ssr)
    return fit


def reference_result(reference: Reference) -> Any:
    search = reference.outcome.request.search
    model = reference.predictor.model
    if isinstance(search, Fitted) and model in search.models:
        position = search.models.index(model)
        return _solved_again(search, position, reference.predictor, reference.covariance)
    return _new_result(reference.predictor, reference.covariance)


def _is_exact(fit: Any, predictor: Predictor) -> bool:
    if isinstance(predictor.likelihood, GLM):
        return True  # or it was refused when it was read
    _, rss, is_statsmodels_right = LeastSquaresFit.of(fit).rank_and_rss()
    return is_statsmodels_right or rss == 0


def _solved_again(
    search: Fitted, position: int, predictor: Predictor, covariance: Covariance
) -> Any:
    fit = search.fits[position]
    if isinstance(predictor.likelihood, GLM):
        return with_covariance(fit, search.frame, predictor, covariance)
    return with_our_solution(fit, search.frame, predictor.solution, covariance)


def _new_result(predictor: Predictor, covariance: Covariance) -> Any:
    if isinstance(predictor.likelihood, GLM):
        return glm_result(predictor, covariance)
    if isinstance(predictor.likelihood, AR1):
        return ar1_result(predictor, covariance)
    if predictor.design.effects:
        return absorbed_result(predictor, covariance)
    return least_squares_result(predictor, covariance)
