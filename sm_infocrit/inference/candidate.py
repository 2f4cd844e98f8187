"""One candidate of a finished search: its predictor and its result, checked against the table."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..criteria.reading import LeastSquaresFit, rescaling, same_rss
from ..internals import forget_computed, unwrapped
from ..likelihoods.predictor import Predictor
from ..likelihoods.results import keeping_rows, set_covariance, solved_result
from ..linalg.arrays import Floats
from ..linalg.covariance import Covariance
from ..search.fits import UserFits
from ..search.run import Outcome
from ..storage.fits import portable_fit

if TYPE_CHECKING:
    from .reference import Reference

# A fit shows a factor's dummies up to this many levels; with many rows, only as many as fit in
# memory, but never fewer than the least.
MAX_DUMMIES = 1000
_LEAST_DUMMIES = 100
_MAX_DUMMY_ENTRIES = 10**8

# How far a fit may differ from the table, where both come from iterations.
_DEVIANCE_TOLERANCE = 1e-6
_DEVIANCE_TOLERANCE_A_ROW = 1e-9  # for a deviance near zero
_AR1_TOLERANCE = 1e-5

_NEARLY_DEPENDENT = 1e6  # a magnification of rounding error that can explain a difference


def fewest_absorbed(outcome: Outcome) -> float:
    """The levels from which a factor has too many for dummies in a fit."""
    most_dummies = outcome.request.options.most_dummies
    if not most_dummies:
        in_memory = _MAX_DUMMY_ENTRIES // outcome.encoding.nobs
        most_dummies = int(np.clip(in_memory, _LEAST_DUMMIES, MAX_DUMMIES))
    return most_dummies + 1


def candidate(outcome: Outcome, position: int) -> Predictor:
    """A candidate with the columns that users know, checked against the table."""
    model = outcome.scores.models[position]
    likelihood = outcome.request.search.likelihood_of(model, outcome.likelihood)
    predictor = Predictor.fit(
        outcome.encoding.reported([model]), model, likelihood, fewest_absorbed(outcome)
    )
    check_against_table(outcome, position, predictor)
    return predictor


def result_of(outcome: Outcome, position: int, predictor: Predictor) -> Any:
    """A candidate's statsmodels result.

    A user's own fit comes back as it is, unless it is inexact or other errors are named.
    """
    search = outcome.request.search
    covariance = outcome.covariance
    if isinstance(search, UserFits):
        fit = search.fits[position]
        if not covariance.is_named and _is_exact(fit, predictor):
            return fit
        fit = _solved_again(fit, search.frame, predictor, covariance)
    else:
        fit = predictor.likelihood.result(predictor, covariance)
    if predictor.likelihood.is_gaussian:
        check_against_table(outcome, position, predictor, fit.ssr)
    return fit


def reference_result(reference: "Reference") -> Any:
    """The statsmodels result of the reference model."""
    search = reference.outcome.request.search
    predictor = reference.predictor
    if isinstance(search, UserFits) and predictor.model in search.models:
        fit = search.fits[search.models.index(predictor.model)]
        return _solved_again(fit, search.frame, predictor, reference.covariance)
    return predictor.likelihood.result(predictor, reference.covariance)


def training_error(outcome: Outcome) -> float:
    """The chosen model's mean loss on its own rows."""
    scores = outcome.scores
    if outcome.likelihood.shares_triangle:
        return float(scores.table["mse"][scores.winner])
    chosen = Predictor.fit(outcome.encoding, scores.chosen, outcome.likelihood)
    return float(_training_losses(chosen).mean())


def _is_exact(fit: Any, predictor: Predictor) -> bool:
    if not predictor.likelihood.is_gaussian:
        return True  # or it was refused when it was read
    _, rss, is_statsmodels_right = LeastSquaresFit.of(fit).rank_and_rss()
    return is_statsmodels_right or rss == 0


def _solved_again(
    fit: Any, frame: pd.DataFrame, predictor: Predictor, covariance: Covariance
) -> Any:
    """A copy of a user's fit, with our errors, and for least squares with our solution."""
    solution = predictor.solution
    copy = portable_fit(fit, frame)
    if predictor.likelihood.is_gaussian:
        read = LeastSquaresFit.of(fit)
        return solved_result(copy.model, solution, covariance, read.rows, read.n_hidden)
    results = keeping_rows(unwrapped(copy))
    forget_computed(results)
    scale = predictor.likelihood.scale_of_llf(solution)
    set_covariance(results, covariance, covariance.of(solution, scale))
    return copy


def check_against_table(
    outcome: Outcome, position: int, predictor: Predictor, ssr: Any = None
) -> None:
    """Refuse coefficients that do not give the table's fit. `ssr` is a statsmodels result's."""
    table = outcome.scores.table
    if "deviance" in table:
        _check_deviance(predictor, table["deviance"][position])
    if "mse" not in table or np.isnan(table["mse"][position]):
        return

    triangle = predictor.solution.triangle
    expected = table["mse"][position] * predictor.design.nobs
    found = predictor.solution.rss if ssr is None else float(ssr)
    total = triangle.response_norm**2 + (triangle.rows.level * triangle.scales[0]) ** 2
    if same_rss(found, expected, total):
        return
    if "rho" in table and np.isclose(found, expected, rtol=_AR1_TOLERANCE, atol=0):
        return
    raise ValueError(
        f"The coefficients of {predictor.model.formula} leave an RSS of {found:.10g}, but the "
        f"table has {expected:.10g}. {_why_rss_differs(predictor)}"
    )


def _check_deviance(predictor: Predictor, expected: float) -> None:
    found = _training_losses(predictor).sum()
    allowed = _DEVIANCE_TOLERANCE * found + _DEVIANCE_TOLERANCE_A_ROW * predictor.design.nobs
    if abs(found - expected) > allowed:
        raise ValueError(
            f"The coefficients of {predictor.model.formula} leave a deviance of {found:.10g}, but "
            f"the table has {expected:.10g}. Centre the variables, or use poly for powers."
        )


def _why_rss_differs(predictor: Predictor) -> str:
    solution = predictor.solution
    if not solution.span.aliased and solution.span.magnification[-1] <= _NEARLY_DEPENDENT:
        return (
            "Something that the formula calls has changed since the selection, so run that again."
        )
    matrix = predictor.design.matrix(solution.columns).T
    advice = rescaling(matrix, predictor.model_columns.names(predictor.encoding))
    return (
        "The table is right: these columns are too nearly dependent for any coefficients to "
        f"reproduce it. {advice}"
    )


def _training_losses(predictor: Predictor) -> Floats:
    return predictor.likelihood.family.losses(predictor.design, predictor.means(predictor.encoding))
