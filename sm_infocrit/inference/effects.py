"""Coefficients of the reference model, with where each is read if it interacts."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import brief, listing
from ..data.values import as_numbers
from ..data.variables import Variables
from ..formulas.factor import Expansion, Factor, Levels
from ..formulas.layout import Block, Layout
from ..formulas.powers import block_of, read_at_zero
from ..formulas.syntax import Model
from ..likelihoods.glm import GLM
from ..numerics.arrays import Bools, Floats
from ..searches.fitted import Fitted
from ..searches.run import Outcome
from ..searches.subsets import Subsets
from .double_selection import double_selection
from .names import Regressor, regressors_named
from .predictor import Predictor
from .reference import Reference

# A coefficient may be read beyond the data by this share of their range, so that a variable which
# starts just above zero, as years of experience do, needs no centring.
_REACH = 0.05


@dataclass(frozen=True)
class Estimates:
    """Functions of a model's coefficients. Their errors follow from their gradients."""

    name: str  # of what was asked for
    labels: pd.Index
    values: Floats
    gradients: Floats  # a row for each
    is_estimable: Bools
    meaning: str  # what they estimate, in words
    remarks: list[str]


def checked_names(names: Any) -> list[Any]:
    """One name or several, as a list."""
    if isinstance(names, str):
        return [names]
    if not pd.api.types.is_list_like(names) or not len(names := list(names)):
        raise TypeError(f"Give a name or a list of names, such as ['x', 'z']; got {brief(names)}.")
    return list(dict.fromkeys(names))


def model_for(outcome: Outcome, reference: Reference | None, names: list[Any]) -> Reference:
    """The reference, with room for the regressors named; without one, that of double selection."""
    if reference is None:
        searched = _searched(outcome)
        wanted = [one for name in names for one in regressors_named(outcome, name, searched)]
        return Reference.of_model(outcome, double_selection(outcome, wanted))

    model = reference.predictor.model
    holders = []
    for name in names:
        regressors = regressors_named(outcome, name, [model, *_searched(outcome)])
        if not any(model in regressor for regressor in regressors):
            holders.append(next(iter(regressors[0])))
    if not holders:
        return reference
    # The name is of a larger size than the reference has, such as a distant lag.
    larger = outcome.request.search.joined(outcome.task, outcome.scores, [model, *holders])
    return Reference.of_model(outcome, larger)


def _searched(outcome: Outcome) -> list[Model]:
    search = outcome.request.search
    if isinstance(search, Subsets):
        return [search.terms.whole]
    return outcome.scores.peers


def coefficients(outcome: Outcome, predictor: Predictor, names: list[Any]) -> Estimates:
    """Those of the regressors named. A term's name stands for all its columns."""
    models = [predictor.model, *_searched(outcome)]
    column_names = predictor.columned.names(predictor.encoding)
    contrasts: dict[str, Floats] = {}
    remarks: list[str] = []
    for name in names:
        for regressor in regressors_named(outcome, name, models):
            if predictor.model not in regressor:
                continue
            label = regressor[predictor.model]
            if label not in column_names:
                raise ValueError(f"{name} has too many levels for dummies, so it was absorbed.")
            if isinstance(outcome.request.search, Fitted):
                contrast, said = _read_in_fits(outcome.request.search, predictor, regressor)
            else:
                layout = Layout.of_model(predictor.encoding, predictor.columned)
                contrast, said = _read(layout, predictor, column_names.index(label), label)
            contrasts[label] = contrast
            remarks += said

    gradients = np.array(list(contrasts.values()))
    # Estimability is judged against the rows fitted, so each contrast gets the size of its column.
    columns = [predictor.columned.columns[column_names.index(label)] for label in contrasts]
    sizes = np.abs(predictor.design.matrix(columns)).max(axis=1)
    is_estimable = predictor.solution.is_estimable(gradients * sizes[:, None]) & (sizes > 0)
    return Estimates(
        listing(contrasts),
        pd.Index(list(contrasts), name="regressor"),
        gradients @ predictor.solution.coefficients,
        gradients,
        is_estimable,
        _meaning(predictor),
        list(dict.fromkeys(remarks)),
    )


def response_name(predictor: Predictor) -> str:
    """What the model gives the mean of."""
    responses = predictor.model.responses
    if len(responses) == 2:
        return f"the share of {responses[0]}"
    if responses[0] in predictor.encoding.successes:
        return f"the chance that {responses[0]} is {predictor.encoding.successes[responses[0]]!r}"
    return f"the mean of {responses[0]}"


def _meaning(predictor: Predictor) -> str:
    change = "for one unit more of the regressor, with the model's other columns held fixed"
    if not isinstance(predictor.likelihood, GLM):
        return f"the change in {response_name(predictor)} {change}"
    link = type(predictor.likelihood.family.source.link).__name__.lower()
    return (
        f"the change in {response_name(predictor)}, on the scale of the {link} link, {change}; "
        "slopes gives it on the scale of the response"
    )


def _read_in_fits(
    search: Fitted, predictor: Predictor, regressor: Regressor
) -> tuple[Floats, list[str]]:
    """The model joins the columns of the user's fits, and each fit says how to read its own."""
    laid_out = predictor.columned
    names = laid_out.names(predictor.encoding)
    label = regressor[predictor.model]
    contrast = np.zeros(len(names))
    remarks: list[str] = []
    for position, model in enumerate(search.models):
        if model not in regressor:
            continue
        own_names = list(search.fits[position].model.data.xnames)
        column = own_names.index(regressor[model])
        layout = search.layout(position)
        own = np.eye(len(own_names))[column]
        if layout:
            own, said = _read(layout, predictor, column, label)
            remarks += said
        columns = [c for term in model.terms for c in laid_out.by_term[term]]
        contrast[[laid_out.columns.index(c) for c in columns]] = own
    return contrast, remarks


def _read(
    layout: Layout, predictor: Predictor, column: int, label: str
) -> tuple[Floats, list[str]]:
    """The contrast that gives a column's coefficient, and what to know of its meaning."""
    block = block_of(layout, column)
    codes = {code for code, _ in block}
    variables = _variables_of(layout, block)
    partners: dict[str, Floats | None] = {}
    sharing = []
    for other in layout.blocks:
        other_codes = {code for code, _ in other}
        if codes < other_codes:
            partners |= {code: matrix for code, matrix in other if code not in codes}
        elif not other_codes <= codes and variables <= _variables_of(layout, other):
            sharing.append(":".join(code for code, _ in other))

    remarks = []
    if partners:
        name = ":".join(code for code, _ in block) or label
        sides = _sides(predictor, label)
        places = []
        for code, matrix in partners.items():
            places += _places(layout, predictor, layout.factors[code], matrix, sides, name)
        remarks.append(
            f"{name} interacts, so its coefficient is read {listing(dict.fromkeys(places))}. "
            "slopes gives its effect averaged over the rows, or at other values."
        )
    if sharing:
        remarks.append(
            f"{listing(sorted(map(str, variables)))} also enters through "
            f"{listing(dict.fromkeys(sharing))}, which this coefficient holds fixed. slopes counts "
            "every term."
        )
    return read_at_zero(layout, column)[0], remarks


def _variables_of(layout: Layout, block: Block) -> set[Any]:
    names = (name for code, _ in block for name in layout.factors[code].expression.syntax.variables)
    return {name for name in names if layout.fitted and layout.fitted.has_rows(name)}


def _sides(predictor: Predictor, label: str) -> list[Bools]:
    """The rows that a coefficient compares: those of each value of a dummy, or else all."""
    position = predictor.columned.names(predictor.encoding).index(label)
    values = predictor.design.matrix([predictor.columned.columns[position]])[0]
    sides = [values == values.min(), values == values.max()]
    if (sides[0] | sides[1]).all():
        return sides
    return [np.ones(len(values), dtype=bool)]


def _places(
    layout: Layout,
    predictor: Predictor,
    partner: Factor,
    coding: Floats | None,
    sides: list[Bools],
    name: str,
) -> list[str]:
    """Where a partner in an interaction drops out, in words. It must be inside the data."""
    if isinstance(partner, Levels):
        assert coding is not None
        bases = partner.levels[~coding.any(axis=1)].tolist()
        if bases:
            return [f"where {partner.code} is {bases[0]!r}"]
        return [f"as an average over the levels of {partner.code}"]
    if isinstance(partner, Expansion) and partner.basis.name == "fourier":
        return [f"as an average over a cycle of {partner.code}"]
    if layout.fitted is None:
        return [f"where {partner.code} is 0"]

    places = []
    for code, values in _arguments(partner, layout.fitted):
        values = values[predictor.encoding.kept]
        _refuse_outside(name, code, values, sides)
        places.append(f"where {code} is 0")
    return places


def _arguments(partner: Factor, variables: Variables) -> Sequence[tuple[str, Floats]]:
    """The code and the values of each number that is zero where a coefficient is read."""
    if not isinstance(partner, Expansion) or partner.basis.reads_earlier_rows:
        return [(partner.code, column) for column in partner.read(variables).T]
    call = partner.expression.syntax.root
    assert isinstance(call, ast.Call)
    basis = partner.basis
    keywords = {str(item.arg): item.value for item in call.keywords}
    evaluation = partner.expression.evaluation(variables)
    arguments = []
    for node in basis.variables(basis.bind(call.args, keywords)):
        code = ast.unparse(node)
        try:
            arguments.append((code, as_numbers(evaluation.value(node), code)))
        except ValueError:
            raise ValueError(
                f"A coefficient that interacts with {partner.code} is read where {code} is 0, and "
                "times have no zero. Count them from the date of interest, or use slopes with at=."
            ) from None
    return arguments


def _refuse_outside(name: str, code: str, values: Floats, sides: list[Bools]) -> None:
    """Zero must be where the sides overlap, or between them, as the cutoff of a jump is."""
    last_start = max(values[side].min() for side in sides)
    first_end = min(values[side].max() for side in sides)
    low, high = sorted([last_start, first_end])
    reach = _REACH * np.ptp(values)
    if not low - reach <= 0 <= high + reach:
        raise ValueError(
            f"{name} interacts with {code}, so its coefficient is read where {code} is 0. That is "
            f"outside the data, which show its effect for {code} from {low:.4g} to {high:.4g}. "
            f"Centre {code} at the place of interest, such as a cutoff; or use slopes, which "
            "averages over the rows and takes at=."
        )
