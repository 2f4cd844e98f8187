"""The statsmodels result of one candidate."""

from typing import Any

from ..fits.reading import LeastSquaresFit
from ..inference.predictor import Predictor, check_against_table
from ..likelihoods.ar1 import AR1
from ..likelihoods.glm import GLM
from ..searches.fitted import Fitted
from ..searches.run import Outcome
from .absorbed import absorbed_result
from .ar1 import ar1_result
from .glm import glm_result, with_covariance
from .least_squares import least_squares_result, with_our_solution


def result_of(outcome: Outcome, position: int, predictor: Predictor) -> Any:
    search, covariance = outcome.request.search, outcome.covariance
    if isinstance(predictor.likelihood, GLM):
        if not isinstance(search, Fitted):
            return glm_result(predictor, covariance)
        fit = search.fits[position]
        return (
            with_covariance(fit, search.frame, predictor, covariance)
            if covariance.is_named
            else fit
        )
    if isinstance(search, Fitted):
        fit = search.fits[position]
        _, rss, is_statsmodels_right = LeastSquaresFit.of(fit).rank_and_rss()
        if not covariance.is_named and (is_statsmodels_right or rss == 0):
            return fit
        fit = with_our_solution(fit, search.frame, predictor.solution, covariance)
    elif isinstance(outcome.likelihood, AR1):
        fit = ar1_result(predictor, covariance)
    elif predictor.design.effects:
        fit = absorbed_result(predictor, covariance)
    else:
        fit = least_squares_result(predictor, covariance)
    check_against_table(outcome, position, predictor, fit.ssr)
    return fit
