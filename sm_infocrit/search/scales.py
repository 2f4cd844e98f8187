"""Models whose responses are functions of one variable, such as y and log y, ranked by its likelihood."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import counted
from ..criteria.table import QUANTITIES
from ..data.values import as_numbers
from ..data.variables import Variables
from ..formulas.expression import Expression
from ..formulas.syntax import Model
from ..likelihoods.base import Likelihood
from ..linalg.arrays import Floats
from .base import Task
from .scoring import Measured, measure_models

DIFFERENT_SCALES = (
    "The candidates' errors are on different scales, so only the criteria from llf compare them."
)


def log_slopes(codes: Sequence[str], variables: Variables) -> dict[str, Floats]:
    """For each response, by row, the log of its slope in the one variable that all are functions of."""
    expressions = [Expression.of(code, variables) for code in codes]
    names = {
        name
        for expression in expressions
        for name in expression.syntax.variables
        if variables.has_rows(name)
    }
    different = ValueError(
        f"The responses {' and '.join(codes[:2])} are not smooth, one-to-one functions of the same variable, so their "
        "errors cannot be compared. Give every model the same response, or one such as np.log(y) beside y."
    )
    if len(names) != 1 or not all(expression.is_transparent() for expression in expressions):
        raise different
    name = names.pop()
    values, slopes = as_numbers(variables[name], name), {}
    for expression in expressions:
        try:
            level, slope, check = (
                _evaluated(expression, variables, name, values + step)
                for step in (0, 1e-100j, 1e-150j)
            )
        except (TypeError, ValueError):
            raise different from None
        slope, known = slope.imag * 1e100, ~np.isnan(values)
        is_singular = ~np.isfinite(level) | ~np.isclose(slope, check.imag * 1e150, 1e-6, 0)
        if (wrong := known & is_singular).any():
            raise ValueError(
                f"{expression.code} has no value or no finite slope in {counted(int(wrong.sum()), 'row')}, as where "
                f"{name} is {values[wrong][0]:g}, so it gives {name} no likelihood. Use np.log1p, or leave it out."
            )
        if not ((slope[known] > 0).all() or (slope[known] < 0).all()):
            raise different
        slopes[expression.code] = np.log(np.abs(np.where(known, slope, 1)))
    return slopes


def _evaluated(expression: Expression, variables: Variables, name: Any, values: Any) -> Any:
    """A tiny imaginary step gives the derivative to full precision."""
    own = replace(variables, columns=variables.columns | {name: pd.Series(values, variables.index)})
    with np.errstate(all="ignore"):
        return np.asarray(expression.evaluation(own).value(expression.syntax.root))


def measure_across_scales(
    task: Task,
    models: Sequence[Model],
    likelihoods: dict[Any, Likelihood],
    slopes: dict[Any, Floats],
    is_alike: bool,
) -> Measured:
    """Each response has its own likelihood and Jacobian. Only if `is_alike` do their losses compare."""
    options = (
        task.options
        if is_alike
        else replace(
            task.options, criterion=task.options.criterion or "aic", rule=task.options.rule
        )
    )
    parts, order = [], []
    for responses, likelihood in likelihoods.items():
        positions = [
            position for position, model in enumerate(models) if model.responses == responses
        ]
        part = measure_models(
            replace(task, likelihood=likelihood, options=options), [models[p] for p in positions]
        )
        jacobian = slopes[responses][task.encoding.rows].sum() if slopes else 0.0
        for name, values in part.table.items():
            if QUANTITIES[name].scale == "likelihood":
                part.table[name] = values + (jacobian if name == "llf" else -2 * jacobian)
            elif not is_alike and name not in ("n_params", "rho"):
                part.table[name] = values * np.nan
        parts.append(part)
        order += positions
    if not is_alike and (
        QUANTITIES[parts[0].criterion].scale != "likelihood" or options.rule != "min"
    ):
        raise ValueError(f"{DIFFERENT_SCALES} Use criterion='aic' or 'bic', and leave out rule=.")
    back, measures = np.argsort(order), [measure for part in parts for measure in part.measures]
    table = {
        name: np.concatenate([part.table[name] for part in parts])[back] for name in parts[0].table
    }
    return Measured(
        parts[0].criterion,
        table,
        [measures[j] for j in back],
        parts[0].rarities,
        None if is_alike else DIFFERENT_SCALES,
    )
