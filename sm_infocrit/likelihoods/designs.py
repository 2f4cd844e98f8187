"""From an encoding to the `Design` that a likelihood fits, with the response checked."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ..arguments import counted
from ..data.timeline import Timeline
from ..data.variables import Variables
from ..formulas.columns import ModelColumns, design_for
from ..formulas.encoding import Encoding
from ..formulas.expression import Expression
from ..formulas.factor import read_response
from ..formulas.syntax import Model, needs_one_response
from ..linalg.arrays import Floats
from ..linalg.chronology import Chronology
from ..linalg.design import Design
from ..linalg.family import Family
from .base import Likelihood

_RANGES = {
    "binomial": "0 or 1, two labels, or written as 'successes + failures ~ ...'",
    "poisson": "at least 0",
    "negative binomial": "at least 0",
    "gamma": "above 0",
    "inverse Gaussian": "above 0",
}
_SAME_TRIALS = 1e-12  # a relative difference that only rounding leaves


def build_design(
    encoding: Encoding, model: Model, model_columns: Sequence[ModelColumns], likelihood: Likelihood
) -> Design:
    """The design of some models that have the same effects, and the response of `model`."""
    family = likelihood.family
    _refuse_two_responses(model, family)
    design = design_for(encoding, model.responses, model_columns)
    if likelihood.timeline:
        design = replace(design, chronology=_chronology(encoding, likelihood.timeline))
    if likelihood.is_gaussian:
        return design

    observed = observed_design(encoding, model, family)
    response = observed.response
    if family.has_fixed_scale and response[0] in family.bounds and not np.ptp(response):
        raise ValueError(
            f"{model.response} is {response[0]:g} in every row fitted, so there is nothing to "
            "explain."
        )
    return replace(design, response=response, trials=observed.trials, offset=offset_of(encoding))


def observed_design(encoding: Encoding, model: Model, family: Family) -> Design:
    """Only the response, weights and trials of an encoding's rows, to judge predictions by."""
    _refuse_two_responses(model, family)
    weights = encoding.dataset.numbers("weights")
    if weights is not None:
        weights = weights[encoding.rows]
    columns = [encoding.responses[code][encoding.rows, 0] for code in model.responses]
    if len(columns) == 1:
        (response,) = columns
        if family.is_positive:
            outside = response[family.outside(response)]
            _refuse_outside(model.responses[0], outside, family, _RANGES[family.kind])
        return Design.of_arrays({}, response, weights)

    for code, counts in zip(model.responses, columns, strict=True):
        _refuse_outside(code, counts[counts < 0], family, "at least 0")
    successes, failures = columns
    trials = successes + failures
    return replace(Design.of_arrays({}, successes / trials, weights), trials=trials)


def offset_of(encoding: Encoding) -> Floats:
    """The offset plus the logarithm of the exposure, on an encoding's rows."""
    total = np.zeros(encoding.nobs)
    offset = encoding.dataset.numbers("offset")
    if offset is not None:
        total += offset[encoding.rows]
    exposure = encoding.dataset.numbers("exposure")
    if exposure is not None:
        with np.errstate(divide="ignore", invalid="ignore"):
            total += np.log(exposure[encoding.rows])
    return total


def trials_of(fitted: Encoding, model: Model, on: Encoding) -> Floats:
    """The trials of each row of `on`; NaN where its data does not tell them.

    In `s + I(n - s)` they need only n. So each column that the data lacks is tried with two values,
    and the trials are known where they come out the same.
    """
    first = _total(fitted, model, on.dataset.variables, stand_in=0.0)
    second = _total(fitted, model, on.dataset.variables, stand_in=1.0)
    return np.where(np.isclose(first, second, rtol=_SAME_TRIALS), first, np.nan)[on.rows]


def _total(fitted: Encoding, model: Model, new: Variables, stand_in: float) -> Floats:
    """Successes plus failures, with `stand_in` for every value that is not there."""
    dataset = fitted.dataset
    total = np.zeros(len(new))
    for code in model.responses:
        if code in dataset.given:  # a fit's response, which is held as a matrix under its code
            total += np.ravel(new.columns.get(code, np.nan))
            continue
        expression = Expression.of(code, dataset.variables)
        columns = {}
        for name in filter(dataset.variables.has_rows, expression.column_names()):
            column = pd.Series(new.columns.get(name, np.nan), new.index)
            if pd.api.types.is_numeric_dtype(column):
                column = column.astype(float).fillna(stand_in)
            columns[name] = column
        total += read_response(expression, replace(new, columns=columns))[0][:, 0]
    return total


def _chronology(encoding: Encoding, timeline: Timeline) -> Chronology:
    chronology = timeline.chronology.take(encoding.rows)
    if (chronology.units < 0).any():
        raise ValueError(
            f"errors='ar1' needs a time for every row, and {timeline.source} lacks some. Drop them."
        )
    return chronology


def _refuse_two_responses(model: Model, family: Family) -> None:
    if len(model.responses) > 1 and family.kind != "binomial":
        raise needs_one_response(model.formula)


def _refuse_outside(code: str, outside: Floats, family: Family, allowed: str) -> None:
    if len(outside):
        raise ValueError(
            f"{code} is outside the range of the {family.kind} family in "
            f"{counted(len(outside), 'row')}, such as {outside[0]:g}. It must be {allowed}."
        )
