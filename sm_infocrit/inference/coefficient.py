"""One coefficient across models, read where the variables of their curves are zero."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import listing
from ..formulas.designs import WORTH_ABSORBING, Columned, columned
from ..formulas.encoding import Encoding
from ..formulas.layout import Layout
from ..formulas.powers import read_at_zero
from ..formulas.syntax import Model
from ..numerics.arrays import Floats
from ..numerics.covariance import Covariance
from ..numerics.solution import Solution
from ..searches.fitted import Fitted
from ..searches.run import Outcome
from .names import regressors_named
from .predictor import fewest_absorbed


def coefficient_table(outcome: Outcome, name: Any) -> pd.DataFrame:
    scores = outcome.scores
    search = outcome.request.search
    regressor, *others = regressors_named(outcome, name, scores.models)
    if others:
        columns = [next(reversed(own.values())) for own in (regressor, *others)]
        raise ValueError(f"{name} has several columns. Name one of {listing(columns)}.")

    failed = np.isnan(scores.table["llf"]) & (scores.table["n_params"] < outcome.encoding.nobs)
    spellings = [set[str]() for _ in scores.models]
    for position, model in enumerate(scores.models):
        if model in regressor and not failed[position]:
            spellings[position].add(regressor[model])
    found = estimates(outcome, scores.models, spellings, outcome.covariance)
    if isinstance(search, Fitted) and not outcome.covariance.is_named:
        for position in found:
            if np.isfinite(found[position][0]):
                found[position] = _as_fitted(search, position, spellings[position])

    names = search.names(scores.labels, scores.models, scores.winner)
    lacking = [names[position] for position in found if np.isnan(found[position][0])]
    if lacking:
        warnings.warn(
            f"{name} is a combination of other columns, or nearly so, in {listing(lacking)}. "
            "It has no estimate there.",
            RuntimeWarning,
            stacklevel=3,
        )
    rows = [found.get(position, (np.nan, np.nan))[:2] for position in range(len(names))]
    return pd.DataFrame(rows, scores.labels, ["coef", "std_err"])


def estimates(
    outcome: Outcome, models: Sequence[Model], spellings: Sequence[set[str]], covariance: Covariance
) -> dict[int, tuple[float, float, float]]:
    """The estimate, its error and its degrees of freedom, in each model that has the regressor."""
    encoding, likelihood, most = (
        outcome.encoding.reported(models),
        outcome.likelihood,
        fewest_absorbed(outcome),
    )
    # Absorbing what a fit gives dummies saves time, unless the coefficient is one of theirs.
    for fewest in dict.fromkeys([WORTH_ABSORBING, most] if likelihood.absorbs else [np.inf]):
        laid_out = columned(encoding, models, fewest, apart=True)
        contrasts = {
            p: _contrast(outcome, encoding, models[p], own, spellings[p])
            for p, own in enumerate(laid_out)
        }
        held = {
            position: contrast for position, contrast in contrasts.items() if contrast is not None
        }
        if held and ({"Intercept"} not in spellings or not any(own.effects for own in laid_out)):
            break
    batches: dict[Any, list[int]] = {}
    for position in held:
        batches.setdefault((models[position].responses, laid_out[position].effects), []).append(
            position
        )
    are_absorbed = (
        [bool(own.effects) for own in columned(encoding, models, most, apart=True)]
        if likelihood.absorbs
        else []
    )
    found = {}
    for positions in batches.values():
        likelihood = outcome.request.search.likelihood_of(models[positions[0]], outcome.likelihood)
        design = likelihood.design(encoding, models[positions[0]], [laid_out[p] for p in positions])
        waiting = iter(positions)
        for solutions in likelihood.solve_each(design, [laid_out[p].columns for p in positions]):
            own = [next(waiting) for _ in solutions]
            counts = [
                covariance.n_counted(s) if are_absorbed and are_absorbed[p] else s.n_params
                for p, s in zip(own, solutions, strict=True)
            ]
            variances = covariance.of_each(
                solutions,
                [held[p] for p in own],
                list(map(likelihood.scale_of_llf, solutions)),
                counts,
            )
            for position, solution, variance in zip(own, solutions, variances, strict=True):
                value = (
                    (held[position] @ solution.coefficients).item()
                    if _is_estimable(solution, held[position])
                    else np.nan
                )
                found[position] = (
                    value,
                    np.sqrt(variance.item()) + 0 * value,
                    covariance.df(solution.df_resid),
                )
    return found


def _contrast(
    outcome: Outcome, encoding: Encoding, model: Model, own: Columned, spellings: set[str]
) -> Floats | None:
    column = next(
        (column for column, name in enumerate(own.names(encoding)) if name in spellings), None
    )
    if column is None:
        return None
    search = outcome.request.search
    layout = (
        search.layout(search.models.index(model))
        if isinstance(search, Fitted) and model in search.models
        else None
    )
    return read_at_zero(layout or Layout.of_model(encoding, own), column)


def _is_estimable(solution: Solution, contrast: Floats) -> bool:
    return bool(
        solution.identified[contrast[0] != 0].all() and solution.span.magnification[-1] < 1e11
    )


def _as_fitted(search: Fitted, position: int, spellings: set[str]) -> tuple[float, float, float]:
    """With the errors that the fit was made with."""
    fit = search.fits[position]
    names = list(fit.model.data.xnames)
    column, layout = (
        next(column for column, name in enumerate(names) if name in spellings),
        search.layout(position),
    )
    contrast = (read_at_zero(layout, column) if layout else np.eye(1, len(names), column))[0]
    used = np.flatnonzero(contrast)
    variance = contrast[used] @ np.asarray(fit.cov_params())[np.ix_(used, used)] @ contrast[used]
    return contrast[used] @ np.asarray(fit.params)[used], np.sqrt(variance), fit.df_resid
