"""Weights for the candidates, and the mixture of their predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from ..formulas.designs import Columned, columned
from ..formulas.encoding import Encoding
from ..formulas.syntax import Model
from ..likelihoods.glm import GLM
from ..likelihoods.least_squares import LeastSquares
from ..numerics.arrays import Floats, slices
from ..numerics.criteria import Statistics
from ..numerics.design import MAX_COLUMNS, Columns, union
from ..numerics.simplex import best_mixture
from ..numerics.solution import Solution
from ..numerics.triangle import Triangle, triangles
from ..numerics.validation import held_out_residuals
from ..searches.base import Scores, Space
from ..searches.listed import Listed, ListSpace
from ..searches.run import Outcome
from ..searches.scoring import rarities_for, validated_rows
from ..searches.subsets import Subsets, SubsetSpace
from .family_errors import dispersion_found
from .predictor import Predictor, fewest_absorbed, spread, warn_not_estimable

INFORMATION_CRITERIA = ("aic", "aicc", "bic", "hqic")
MAX_LISTED = 2**14
_MAX_RESIDUALS = 2**27
_BATCH_ENTRIES = 2**22
LEAST_WEIGHT = 1e-14  # a candidate with less adds only rounding to an average


@dataclass(frozen=True)
class Mixture:
    """Coefficients on the columns of some models, with a row for each part of the mixture."""

    models: list[Model]
    shares: Floats
    coefficients: Floats

    def predict(
        self, layout: Predictor, on: Encoding, parts: Sequence[Columns] | None
    ) -> pd.Series:
        """A row needs to be estimable in each of `parts`, or by default in the whole layout."""
        regressors = layout.unchecked_regressors(on)
        is_estimable = layout.is_estimable(on, regressors, parts)
        warn_not_estimable(on, is_estimable, stacklevel=4)
        means = np.zeros(on.nobs)
        for batch in slices(len(self.shares), max(1, _BATCH_ENTRIES // max(on.nobs, 1))):
            linear = regressors.known + self.coefficients[batch] @ regressors.matrix.T
            means += self.shares[batch] @ layout.likelihood.mean(linear)
        means[~is_estimable] = np.nan
        return pd.Series(spread(means, on), on.dataset.variables.index)


def joint_layout(
    outcome: Outcome, models: Sequence[Model]
) -> tuple[Predictor, list[Columned], list[str]]:
    """A predictor on the columns of all the models, each model's columns, and the names of all.

    The predictor's coefficients are not used.
    """
    encoding = outcome.encoding.reported(models)
    likelihood = outcome.likelihood
    fewest = np.inf
    if likelihood.absorbs:
        fewest = fewest_absorbed(outcome)
    laid_out = columned(encoding, models, fewest)
    by_size = sorted(laid_out, key=lambda own: -len(own.columns))
    columns = union(own.columns for own in by_size)
    names: dict[Any, str] = {}
    for own in by_size:
        if not names.keys() >= set(own.columns):
            names = dict(zip(own.columns, own.names(encoding), strict=True)) | names
    design = likelihood.design(encoding, models[0], laid_out)
    joint = replace(laid_out[0], coding={}, by_term={(): columns})
    solution = Solution.of(Triangle.of(design, columns), columns)
    predictor = Predictor(encoding, models[0], joint, likelihood, design, solution)
    return predictor, laid_out, [names[column] for column in columns]


def akaike_weights(values: Floats, criterion: str) -> Floats:
    """0 where the criterion is undefined. Among exact fits, the first takes all."""
    if np.isnan(values).all():
        raise ValueError(
            f"No candidate has a value of {criterion}. Use smaller models or more rows."
        )
    best = int(np.nanargmin(values))
    weights = (
        np.arange(len(values)) == best
        if np.isinf(values[best])
        else np.nan_to_num(np.exp((values[best] - values) / 2))
    )
    return weights / weights.sum()


def refuse_unsound(outcome: Outcome, method: str) -> None:
    if method in INFORMATION_CRITERIA:
        return
    if not isinstance(outcome.likelihood, LeastSquares):
        raise ValueError(f"{method} weights are for least squares. Use 'aic', 'aicc' or 'bic'.")
    if method == "mallows" and "groups" in outcome.encoding.dataset.roles:
        raise ValueError(
            "Mallows weights take the rows for independent. With groups use 'jackknife', which "
            "leaves out each."
        )


def listed_in_full(outcome: Outcome) -> Outcome:
    """A search over terms, as the list of all its subsets."""
    search, space = outcome.request.search, outcome.space()
    assert isinstance(search, Subsets) and isinstance(space, SubsetSpace)
    models = list(map(search.terms.model, islice(space.keys(), MAX_LISTED + 1)))
    if len(models) > MAX_LISTED:
        raise ValueError(
            f"Here each subset must be fitted, and there are more than {MAX_LISTED:,}, which is "
            "the limit. Lower max_terms, or hold some terms with keep=."
        )
    listed = Listed(models, pd.Index([model.formula for model in models], name="formula"))
    options = replace(outcome.request.options, criterion="aic", rule="min")
    scores = listed.run(replace(outcome.task, options=options))
    return replace(outcome, request=replace(outcome.request, search=listed), scores=scores)


def listed_weights(outcome: Outcome, method: str) -> Floats:
    scores = outcome.scores
    n_params = scores.table["n_params"]
    if method in INFORMATION_CRITERIA:
        order = np.argsort(n_params, kind="stable")
        values = _quasi_criterion(outcome, method)
        return akaike_weights(values[order], method)[np.argsort(order)]

    space = outcome.space()
    assert isinstance(space, ListSpace)
    holds_residuals = method == "jackknife" or len(space.columns) >= MAX_COLUMNS
    if holds_residuals and len(scores.models) * space.design.nobs > _MAX_RESIDUALS:
        raise ValueError(
            f"{method} weights would hold over {_MAX_RESIDUALS:,} residuals, which is the limit. "
            "Use 'aic' or fewer candidates."
        )
    if method == "jackknife":
        vectors = _held_out(outcome, space)
        prices = np.zeros(len(scores.models))
    else:
        vectors = _residuals(space)
        prices = 2 * mallows_variance(outcome, scores) * n_params
    usable = np.flatnonzero(np.isfinite(vectors).all(axis=1) & (n_params < space.design.nobs))
    if not len(usable):
        raise ValueError(
            "No candidate can predict every row or group from the others. Use 'aic', 'aicc' or "
            "'bic'."
        )
    weights = np.zeros(len(prices))
    weights[usable] = best_mixture(vectors[usable], prices[usable])
    return weights


def _quasi_criterion(outcome: Outcome, criterion: str) -> Floats:
    """The criterion, with -2 llf over the dispersion where a family's own does not hold (QAIC)."""
    table = outcome.scores.table
    values: Floats = table[criterion]
    is_one_scale = len(outcome.scores.peers) == len(outcome.scores.models)
    if not isinstance(outcome.likelihood, GLM) or not is_one_scale:
        return values
    scale = dispersion_found(outcome).quasi_scale
    if scale == 1:
        return values
    statistics = Statistics(
        outcome.encoding.nobs,
        table["n_params"],
        dk_params=outcome.likelihood.dk_params,
        given_llf=-table["deviance"] / (2 * scale),
    )
    return np.asarray(statistics.losses(criterion))


def mallows_variance(outcome: Outcome, scores: Scores) -> float:
    """The known variance, else the largest model's, as in mallows_cp."""
    table, nobs = scores.table, outcome.encoding.nobs
    row = {name: values[np.nanargmax(table["mse"])] for name, values in table.items()}
    variance = (
        row["mse"] * nobs / (row["mallows_cp"] + nobs - 2 * row["n_params"])
        if row["mse"]
        else np.nan
    )
    if not variance > 0:
        raise ValueError(
            "Mallows weights need the noise variance, and the largest model leaves none. Pass "
            "sigma2=, or use 'jackknife'."
        )
    return float(variance)


def _residuals(space: ListSpace) -> Floats:
    if len(space.columns) < MAX_COLUMNS:
        triangle = Triangle.of(space.design, space.columns)
        return np.array(
            [triangle.span(columns).residual(triangle.response) for columns in space.model_columns]
        )
    return np.array(
        [
            Solution.of(t, own).residuals()
            for t, batch in triangles(space.design, space.model_columns, ())
            for own in batch
        ]
    )


def _held_out(outcome: Outcome, space: ListSpace) -> Floats:
    design = validated_design(outcome, space)
    batches = triangles(design, space.model_columns, space.base)
    return np.vstack(
        [held_out_residuals(t, t.chains(batch, space.base), design.groups) for t, batch in batches]
    )


def validated_design(outcome: Outcome, space: Space) -> Any:
    """Without the rows of levels that are too rare to be predicted."""
    criterion = "loocv" if space.design.groups is None else "group_cv"
    models = outcome.request.search.models[: 2 if isinstance(space, SubsetSpace) else None]
    rows = validated_rows(rarities_for(outcome.task, space.design, models, criterion))[criterion]
    return space.design if rows is None else space.design.take(np.flatnonzero(rows))


def listed_mixture(outcome: Outcome, weights: Floats) -> tuple[Mixture, list[str]]:
    """And the names of its columns."""
    table, used = outcome.scores.table, np.flatnonzero(weights > LEAST_WEIGHT)
    held = (
        np.arange(len(weights))
        if table["n_params"].sum() <= MAX_COLUMNS or len(outcome.space().columns) <= 500
        else used
    )
    models = [outcome.scores.models[position] for position in held]
    layout, laid_out, names = joint_layout(outcome, models)
    positions = {column: position for position, column in enumerate(layout.columned.columns)}
    batches = layout.likelihood.solve_each(
        layout.design, [laid_out[j].columns for j in np.searchsorted(held, used)]
    )
    coefficients = np.zeros((len(used), len(positions)))
    for row, solution in zip(
        coefficients, (solution for batch in batches for solution in batch), strict=True
    ):
        np.add.at(
            row,
            np.array([positions[column] for column in solution.columns], dtype=int),
            solution.coefficients,
        )
    if layout.likelihood.is_gaussian:
        return Mixture(models, np.ones(1), weights[None, used] @ coefficients), names
    return Mixture(models, weights[used], coefficients), names
