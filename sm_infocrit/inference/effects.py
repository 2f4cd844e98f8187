"""Coefficients after the choice.

An estimate comes from the reference model. A search that is too wide for one uses double
selection, as does any on request. A control that is left out biases the estimate by the product of
its ties to the response and to the regressor. So the controls are chosen twice, once for each, and
all are kept, with the terms of the chosen model.

References
----------
Belloni, Chernozhukov and Hansen (2014), Inference on treatment effects after selection among
high-dimensional controls.
"""

import ast
import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from ..arguments import brief, listing
from ..data.values import as_numbers
from ..data.variables import Variables
from ..formulas.columns import columns_of_models, filler
from ..formulas.encoding import Encoding
from ..formulas.factor import Expansion, Factor, Levels
from ..formulas.layout import Block, Layout
from ..formulas.powers import block_of, read_at_zero
from ..formulas.syntax import Model, Term
from ..likelihoods.least_squares import LeastSquares
from ..likelihoods.predictor import Predictor
from ..linalg.arrays import Floats
from ..linalg.design import Column, Design
from ..linalg.triangle import Triangle
from ..search.base import Search
from ..search.run import Outcome
from ..search.terms.columns import Subset
from ..search.terms.subsets import SubsetSpace
from .coefficient import Regressor, regressors_named
from .estimates import ONE_UNIT, Effect, Estimate, Estimates, with_errors
from .reference import Estimator, Reference

# ebic misses moderate confounders. A spare control of the regressor costs variance, but no bias.
_SPARE_CONTROLS = 5
# The most that one choice of controls may take of the spare rows, so that their union still fits.
_SHARE_OF_ROWS = 1 / 4
# A coefficient may be read beyond the data by this share of their range, so that a variable which
# starts just above zero, as years of experience do, needs no centring.
_REACH = 0.05


def effects(
    outcome: Outcome, reference: Reference | None, notes: Sequence[str], names: Any, alpha: float
) -> Effect:
    """The `Effect` of some regressors, by double selection if no `reference` is given."""
    names = checked_names(names)
    method = "reference" if reference else "double selection"
    reference = _model_for(outcome, reference, names)
    return with_errors(_coefficients(reference, names), reference, notes, alpha, method)


def checked_names(names: Any) -> list[Any]:
    """One name or several, as a list."""
    if isinstance(names, str):
        return [names]
    distinct = list(dict.fromkeys(names)) if pd.api.types.is_list_like(names) else []
    if not distinct:
        raise TypeError(f"Give a name or a list of names, such as ['x', 'z']; got {brief(names)}.")
    return distinct


def response_name(predictor: Predictor) -> str:
    """What the model gives the mean of."""
    responses = predictor.model.responses
    if len(responses) == 2:
        return f"the share of {responses[0]}"
    if responses[0] in predictor.encoding.successes:
        return f"the chance that {responses[0]} is {predictor.encoding.successes[responses[0]]!r}"
    return f"the mean of {responses[0]}"


# The model


def _model_for(outcome: Outcome, reference: Reference | None, names: list[Any]) -> Reference:
    """The reference, with room for the regressors named; without one, that of double selection."""
    if reference is None:
        searched = outcome.request.search.searched(outcome.scores)
        wanted = [one for name in names for one in regressors_named(outcome, name, searched)]
        return Reference.of_model(outcome, _double_selection(outcome, wanted))

    model = reference.model
    holders = []
    for name in names:
        regressors = regressors_named(
            outcome, name, [model, *outcome.request.search.searched(outcome.scores)]
        )
        if not any(model in regressor for regressor in regressors):
            holders.append(next(iter(regressors[0])))
    if not holders:
        return reference
    # The name is of a larger size than the reference has, such as a distant lag.
    larger = outcome.request.search.joined(outcome.request, outcome.scores, [model, *holders])
    return Reference.of_model(reference.outcome, larger, reference.splines)


def _double_selection(outcome: Outcome, regressors: Sequence[Regressor]) -> Model:
    """The regressors, the chosen model, and the controls that predict them or the response."""
    search = outcome.request.search
    scores = outcome.scores
    holders = [next(iter(regressor.items())) for regressor in regressors]
    places = [_term_and_column(outcome, model, name) for model, name in holders]
    for (model, _), (term, _) in zip(holders, places, strict=True):
        written = ":".join(search.written(term))
        if search.shapes(model).get(written) in ("straight", "curved"):
            raise ValueError(
                f"{written} may be curved, so it has no single coefficient, and this search is too "
                "wide for slopes. Write the variable in the formula as a plain term."
            )
    models = [scores.chosen]
    if search.lists_all:
        models += [model for model, _ in holders]
    search = search.keeping(term for term, _ in places)

    space = search.space(outcome.request, scores)
    chosen = space.columns_of(space.key_of(scores.chosen))
    triangle = Triangle.of(outcome.likelihood.linearised(space.design, chosen), space.columns)
    columns = [column for _, column in places if column in triangle.positions]
    targets = triangle.matrix[:, triangle.locate(columns)] * triangle.response_norm
    for column in columns:
        space = replace(space.without(column), base=tuple(c for c in space.base if c != column))

    responses = np.column_stack([triangle.response, targets])
    if search.lists_all:
        keys = space.choose(triangle, responses, LeastSquares(), "aic")
    else:
        keys = _choose_controls(cast(SubsetSpace, space), triangle, responses, columns)
    return search.joined(outcome.request, scores, [*models, *map(space.model_of, keys)])


def _choose_controls(
    space: SubsetSpace, triangle: Triangle, responses: Floats, regressors: list[Column]
) -> list[Hashable]:
    """Subsets that predict the response, which is the first of `responses`, and each regressor."""
    # A kept term with sizes, such as lags, is not in the base but has the regressors too.
    others = [tuple(c for c in held if c not in regressors) for held in space.terms.columns]
    space = replace(space, terms=replace(space.terms, columns=others))
    space = space.up_to(int(space.n_spare * _SHARE_OF_ROWS))
    subsets = space.choose(triangle, responses, LeastSquares(), "ebic")
    for subset, regressor in zip(subsets[1:], responses.T[1:], strict=True):
        count = min(len(cast(Subset, subset)) + _SPARE_CONTROLS, space.terms.max_terms)
        subsets += space.up_to(count).choose(triangle, regressor[:, None], LeastSquares(), "bic")
    return subsets


def _term_and_column(outcome: Outcome, model: Model, name: str) -> tuple[Term, Column]:
    (laid_out,) = columns_of_models(outcome.encoding, [model], np.inf)
    position = laid_out.names(outcome.encoding).index(name)
    terms = [term for term, columns in laid_out.by_term.items() for _ in columns]
    return terms[position], laid_out.columns[position]


# The coefficients, and what they mean


def _coefficients(reference: Reference, names: list[Any]) -> Estimates:
    """The coefficients of the regressors named. A term's name stands for all its columns."""
    outcome = reference.outcome
    model = reference.predictor.model
    laid_out = reference.predictor.model_columns
    terms = [term for term, columns in laid_out.by_term.items() for _ in columns]
    term_of = dict(zip(laid_out.names(reference.predictor.encoding), terms, strict=True))
    splines = {spline.code for spline in reference.splines}
    by_estimator: dict[Estimator, dict[str, Regressor]] = {}
    labels: list[str] = []
    for name in names:
        regressors = regressors_named(
            outcome, name, [model, *outcome.request.search.searched(outcome.scores)]
        )
        held = {regressor[model]: regressor for regressor in regressors if model in regressor}
        if not held or any(splines.intersection(term_of.get(label, ())) for label in held):
            variables = [
                word
                for word in re.findall(r"\w+", name)
                if outcome.encoding.dataset.variables.has_rows(word)
            ] or [name]
            raise ValueError(
                f"{name} may be curved, so it has no single coefficient after this search. Call "
                f"slopes({variables[0]!r}) for its average slope, with scale='link' if you want "
                "ratios. Or write it in the formula as a plain term."
            )
        for label, regressor in held.items():
            if label not in term_of:
                raise ValueError(f"{name} has too many levels for dummies, so it was absorbed.")
            estimator = reference.for_coefficient(term_of[label])
            by_estimator.setdefault(estimator, {})[label] = regressor
        labels += held

    rows: dict[str, Estimate] = {}
    remarks: list[str] = []
    for estimator, wanted in by_estimator.items():
        rows |= _read_each(outcome.request.search, estimator, wanted, remarks)
    index = pd.Index(list(dict.fromkeys(labels)), name="regressor")
    return Estimates(
        "effect",
        listing(index),
        index,
        [rows[label] for label in index],
        _meaning(reference.predictor),
        list(dict.fromkeys(remarks)),
    )


def _read_each(
    search: Search, estimator: Estimator, regressors: dict[str, Regressor], remarks: list[str]
) -> dict[str, Estimate]:
    """Each regressor's coefficient, by name. What to know of them is added to `remarks`."""
    predictor = estimator.predictor
    column_names = predictor.model_columns.names(predictor.encoding)
    positions = [column_names.index(label) for label in regressors]
    if predictor.encoding.dataset.given:
        readings = [
            _read_in_fits(search, predictor, regressor) for regressor in regressors.values()
        ]
    else:
        layout = Layout.of_model(predictor.encoding, predictor.model_columns)
        readings = [_read(layout, predictor, j, column_names[j]) for j in positions]
    gradients = np.array([gradient for gradient, _ in readings])
    remarks += [remark for _, said in readings for remark in said]

    # Estimability is judged against the rows fitted, so each contrast gets the size of its column.
    sizes = _sizes(predictor, [predictor.model_columns.columns[j] for j in positions])
    is_estimable = predictor.solution.is_estimable(gradients * sizes[:, None]) & (sizes > 0)
    values = gradients @ predictor.solution.coefficients
    estimates = map(partial(Estimate, estimator), values, gradients, is_estimable)
    return dict(zip(regressors, estimates, strict=True))


def _sizes(predictor: Predictor, columns: Sequence[Column]) -> Floats:
    """The largest absolute value of each column. It matters only where columns are aliased."""
    if predictor.solution.identified.all():
        return np.ones(len(columns))
    return predictor.design.reduce(
        lambda part, first: np.abs(part.matrix(columns)).max(axis=1),
        np.maximum,
        ("sizes", tuple(columns)),
    )


def _meaning(predictor: Predictor) -> str:
    link = predictor.likelihood.family.link_name
    if link == "identity":
        return f"the change in {response_name(predictor)} {ONE_UNIT}"
    return (
        f"the change in {response_name(predictor)}, on the scale of the {link} link, {ONE_UNIT}; "
        "slopes gives it on the scale of the response"
    )


def _read_in_fits(
    search: Search, predictor: Predictor, regressor: Regressor
) -> tuple[Floats, list[str]]:
    """The model joins the columns of the user's fits, and each fit says how to read its own."""
    laid_out = predictor.model_columns
    names = laid_out.names(predictor.encoding)
    label = regressor[predictor.model]
    contrast = np.zeros(len(names))
    remarks: list[str] = []
    for position, model in enumerate(search.models):
        if model not in regressor:
            continue
        own_names = list(search.reader.own_fit(position).model.data.xnames)
        column = own_names.index(regressor[model])
        layout = search.reader.layout(position)
        contrast_in_fit = np.eye(len(own_names))[column]
        if layout:
            contrast_in_fit, said = _read(layout, predictor, column, label)
            remarks += said
        columns = [c for term in model.terms for c in laid_out.by_term[term]]
        contrast[[laid_out.columns.index(c) for c in columns]] = contrast_in_fit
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
        position = predictor.model_columns.names(predictor.encoding).index(label)
        own_column = predictor.model_columns.columns[position]
        places = []
        for code, matrix in partners.items():
            places += _places(layout, predictor, layout.factors[code], matrix, own_column, name)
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
    return read_at_zero(layout, column, extended=partners)[0], remarks


def _variables_of(layout: Layout, block: Block) -> set[Any]:
    names = (name for code, _ in block for name in layout.factors[code].expression.syntax.variables)
    return {name for name in names if layout.fitted and layout.fitted.has_rows(name)}


def _places(
    layout: Layout,
    predictor: Predictor,
    partner: Factor,
    coding: Floats | None,
    column: Column,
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
    for code, ranges in _ranges(layout.fitted, predictor.encoding, partner, column):
        _refuse_outside(name, code, ranges)
        places.append(f"where {code} is 0")
    return places


def _ranges(
    fitted: Variables, encoding: Encoding, partner: Factor, column: Column
) -> list[tuple[str, pd.DataFrame]]:
    """The code of each of a partner's arguments, with its `min` and `max` on each side.

    The sides are the rows that a coefficient compares: those of each value of a dummy, or else all.
    A side of all the rows has the label infinity.
    """

    def of_part(part: Encoding) -> list[tuple[str, pd.DataFrame]]:
        (sides,) = Design(partial(filler, part), np.empty(part.nobs)).matrix([column])
        variables = part.dataset.variables
        if part is encoding:  # a user's fit has variables of its own
            variables = fitted
        ranges = []
        for code, values in _arguments(partner, variables):
            values = values[part.kept]
            ranges.append((code, _by_side(pd.DataFrame({"min": values, "max": values}, sides))))
        return ranges

    def merge(earlier: Any, later: Any) -> list[tuple[str, pd.DataFrame]]:
        pairs = zip(earlier, later, strict=True)
        return [(code, _by_side(pd.concat([first, other]))) for (code, first), (_, other) in pairs]

    return encoding.reduce(of_part, merge)


def _by_side(ranges: pd.DataFrame) -> pd.DataFrame:
    sides = ranges.index.to_numpy()
    is_dummy = ((sides == sides.min()) | (sides == sides.max())).all() and sides.max() < np.inf
    if not is_dummy:
        sides = np.full(len(sides), np.inf)
    return ranges.groupby(sides).agg({"min": "min", "max": "max"})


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


def _refuse_outside(name: str, code: str, ranges: pd.DataFrame) -> None:
    """Zero must be where the sides overlap, or between them, as the cutoff of a jump is."""
    low, high = sorted([ranges["min"].max(), ranges["max"].min()])
    reach = _REACH * (ranges["max"].max() - ranges["min"].min())
    if not low - reach <= 0 <= high + reach:
        raise ValueError(
            f"{name} interacts with {code}, so its coefficient is read where {code} is 0. That is "
            f"outside the data, which show its effect for {code} from {low:.4g} to {high:.4g}. "
            f"Centre {code} at the place of interest, such as a cutoff; or use slopes, which "
            "averages over the rows and takes at=."
        )
