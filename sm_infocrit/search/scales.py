"""Candidates whose errors are on different scales, such as models of y and of log y.

They are ranked by the likelihood of the same observations. For a response g(y), the log-likelihood
of y is that of g(y) plus the sum of log |g'(y)| over the rows (Box and Cox, 1964).
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import counted
from ..criteria.table import CRITERIA, QUANTITIES
from ..data.values import as_numbers
from ..data.variables import Variables
from ..formulas.expression import Expression
from ..formulas.syntax import Model
from ..likelihoods.base import Likelihood
from ..linalg.arrays import Floats
from .base import Request, Scores
from .scoring import score_models

DIFFERENT_SCALES = (
    "The candidates' errors are on different scales, so only the criteria from llf compare them."
)
# Im g(y + ih) / h is g'(y) to full precision for any tiny h, so two steps that disagree show a
# point where g has no slope.
_STEP = 1e-100
_SMALLER_STEP = 1e-150
_SLOPE_TOLERANCE = 1e-6

Responses = tuple[str, ...]  # `Model.responses`, which tells the scales apart


def score_transformed(
    request: Request, models: Sequence[Model], slopes: Mapping[Responses, Floats]
) -> Scores:
    """The table of models whose responses are functions of one variable; see `log_slopes`."""
    scores = score_unlike(request, models, dict.fromkeys(slopes, request.likelihood))
    jacobians = {
        responses: log_slope[request.encoding.rows].sum() for responses, log_slope in slopes.items()
    }
    by_model = np.array([jacobians[model.responses] for model in models])
    table = dict(scores.table)
    for name in table:
        if name == "llf":
            table[name] = table[name] + by_model
        elif QUANTITIES[name].scale == "likelihood":
            table[name] = table[name] - 2 * by_model
    return replace(scores, table=table)


def score_unlike(
    request: Request, models: Sequence[Model], likelihoods: Mapping[Responses, Likelihood]
) -> Scores:
    """Like `score_each`, where losses do not compare: only the criteria from llf have values."""
    options = replace(request.options, criterion=request.options.criterion or "aic")
    scores = score_each(replace(request, options=options), models, likelihoods)
    if QUANTITIES[scores.criterion].scale != "likelihood" or options.rule != "min":
        raise ValueError(f"{DIFFERENT_SCALES} Use criterion='aic' or 'bic', and leave out rule=.")
    table = dict(scores.table)
    undefined = {}
    for name in table:
        if QUANTITIES[name].scale != "likelihood" and name not in ("n_params", "rho"):
            table[name] = np.full(len(models), np.nan)
            if name in CRITERIA:
                undefined[name] = DIFFERENT_SCALES
    return replace(scores, table=table, undefined=undefined)


def score_each(
    request: Request, models: Sequence[Model], likelihoods: Mapping[Responses, Likelihood]
) -> Scores:
    """One table of models that are scored apart, each by the likelihood of its response."""
    parts = []
    order = []
    for responses, likelihood in likelihoods.items():
        positions = [j for j, model in enumerate(models) if model.responses == responses]
        comparable = [models[j] for j in positions]
        parts.append(score_models(replace(request, likelihood=likelihood), comparable))
        order += positions

    as_listed = np.argsort(order)
    table = {}
    for name in parts[0].table:
        table[name] = np.concatenate([part.table[name] for part in parts])[as_listed]
    measures = [measure for part in parts for measure in part.measures]
    return replace(
        parts[0],
        labels=pd.RangeIndex(len(models)),
        models=list(models),
        table=table,
        measures=[measures[j] for j in as_listed],
    )


def log_slopes(codes: Sequence[str], variables: Variables) -> list[Floats]:
    """log |g'(y)| by row, for each response g of the one variable y that all are functions of."""
    unrelated = ValueError(
        f"The responses {' and '.join(codes[:2])} are not smooth, one-to-one functions of the same "
        "variable, so their errors cannot be compared. Give every model the same response, or one "
        "such as np.log(y) beside y."
    )
    expressions = [Expression.of(code, variables) for code in codes]
    names: set[Any] = set()
    for expression in expressions:
        names.update(filter(variables.has_rows, expression.syntax.variables))
    if len(names) != 1 or not all(expression.is_transparent() for expression in expressions):
        raise unrelated

    name = names.pop()
    values = as_numbers(variables[name], name)
    is_known = ~np.isnan(values)
    logs = []
    for expression in expressions:
        try:
            slopes = _slopes(expression, variables, name, values)
        except (TypeError, ValueError):  # the function takes no complex numbers
            raise unrelated from None
        is_singular = is_known & np.isnan(slopes)
        if is_singular.any():
            raise ValueError(
                f"{expression.code} has no value or no finite slope in "
                f"{counted(int(is_singular.sum()), 'row')}, as where {name} is "
                f"{values[is_singular][0]:g}, so it gives {name} no likelihood. Use np.log1p, or "
                "leave it out."
            )
        if not ((slopes[is_known] > 0).all() or (slopes[is_known] < 0).all()):
            raise unrelated
        logs.append(np.log(np.abs(np.where(is_known, slopes, 1))))
    return logs


def _slopes(expression: Expression, variables: Variables, name: Any, values: Floats) -> Floats:
    """The derivative in one variable, by a complex step; NaN where there is none."""

    def evaluated(at: Any) -> Any:
        column = pd.Series(at, variables.index)
        moved = replace(variables, columns=variables.columns | {name: column})
        with np.errstate(all="ignore"):
            return np.asarray(expression.evaluation(moved).value(expression.syntax.root))

    slopes = evaluated(values + 1j * _STEP).imag / _STEP
    check = evaluated(values + 1j * _SMALLER_STEP).imag / _SMALLER_STEP
    is_regular = np.isfinite(evaluated(values)) & np.isclose(slopes, check, _SLOPE_TOLERANCE, 0)
    return np.where(is_regular, slopes, np.nan)
