"""The effects of regressors, from the reference model or by double selection.

A control that is left out biases the estimate by the product of its ties to the response and to
the regressor. So the controls are chosen twice, once for each, and all are kept, with the terms of
the chosen model.

References
----------
Belloni, Chernozhukov and Hansen (2014), Inference on treatment effects after selection among
high-dimensional controls.

The columns are changed and the model's terms evaluated again, so every term that uses one counts.
"""

import ast
import itertools
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import stats

from ..arguments import brief, listing, suggestion
from ..data.dataset import Table, aligned, refuse_unaligned
from ..data.values import as_column, as_numbers
from ..data.variables import Variables
from ..formulas.absorption import Regressors
from ..formulas.columns import columns_of_models, filler
from ..formulas.encoding import Encoding
from ..formulas.factor import Expansion, Factor, Levels, read_new
from ..formulas.layout import Block, Layout
from ..formulas.powers import block_of, read_at_zero
from ..formulas.syntax import Model, Term, called_name, read_code
from ..formulas.terms.bs import ExtrapolationWarning
from ..likelihoods.glm import GLM
from ..likelihoods.least_squares import LeastSquares
from ..likelihoods.predictor import Predictor
from ..linalg.arrays import Bools, Floats
from ..linalg.design import Column, Design
from ..linalg.subsets import Subset
from ..linalg.triangle import Triangle
from ..report.plots import plot_estimates
from ..report.summary import Report, Summary, formatted, label_texts, p_value
from ..search.fits import Fitted
from ..search.note import bearing_on_effect
from ..search.run import Outcome
from ..search.subsets import Subsets, SubsetSpace
from .coefficient import Regressor, regressors_named
from .reference import Reference, omitted_time_notes, require

# ebic misses moderate confounders. A spare control of the regressor costs variance, but no bias.
_SPARE_CONTROLS = 5
# The most that one choice of controls may take of the spare rows, so that their union still fits.
_SHARE_OF_ROWS = 1 / 4
# A coefficient may be read beyond the data by this share of their range, so that a variable which
# starts just above zero, as years of experience do, needs no centring.
_REACH = 0.05
MAX_ESTIMATES = 2000

# The step of a derivative, in standard deviations of the column. It leaves ten digits after
# rounding, and is still short against a wave that repeats thousands of times.
_STEP = 1e-6
# For a log, the step must also be short against the value nearest zero; but rounding sets a floor.
_STEP_NEAR_ZERO = 1e-3
_LEAST_STEP = 1e-10
# A row is at a jump if the fit changes this many times as much on one side of it as on the other.
_JUMP = 10

Changes = dict[Any, pd.Series]  # new values of some columns, on all rows of the data
_FIGURES = ["coef", "std_err", "ci_lower", "ci_upper", "pvalue"]
_METHODS = {
    "reference": "the reference model, which has too much room for the search to bias it",
    "double selection": (
        "double selection, which keeps the controls that predict the response and those that "
        "predict the regressor"
    ),
}
_REMEDIES = {
    "effect": (
        "If several terms use the variable, call slopes. If the term has a column for every level "
        "of a factor, leave a base level, as C(t) * treated does."
    ),
    "slope": "Name other variables or values, or leave out the terms that repeat it.",
    "contrast": "Set values that occur together, or leave out the terms that repeat it.",
}


def double_selection(outcome: Outcome, regressors: Sequence[Regressor]) -> Model:
    """The regressors, the chosen model, and the controls that predict them or the response."""
    search = outcome.request.search
    scores = outcome.scores
    holders = [next(iter(regressor.items())) for regressor in regressors]
    places = [_term_and_column(outcome, model, name) for model, name in holders]
    models = [scores.chosen]
    if isinstance(search, Subsets):
        kept = [*search.terms.kept, *(term for term, _ in places)]
        keep = [":".join(term) for term in kept if term]
        search = Subsets.of(search.terms.whole, keep, "forward", search.max_terms, search.n_best)
    else:
        models += [model for model, _ in holders]

    space = search.space(outcome.task, scores)
    chosen = space.columns_of(space.key_of(scores.chosen))
    triangle = Triangle.of(outcome.likelihood.linearised(space.design, chosen), space.columns)
    columns = [column for _, column in places if column in triangle.positions]
    targets = triangle.matrix[:, triangle.locate(columns)] * triangle.response_norm
    for column in columns:
        space = replace(space.without(column), base=tuple(c for c in space.base if c != column))

    responses = np.column_stack([triangle.response, targets])
    if isinstance(space, SubsetSpace):
        space = space.up_to(int(space.n_spare * _SHARE_OF_ROWS))
        keys = space.choose(triangle, responses, LeastSquares(), "ebic")
        for key, target in zip(keys[1:], targets.T, strict=True):
            count = min(len(cast(Subset, key)) + _SPARE_CONTROLS, space.terms.max_terms)
            keys += space.up_to(count).choose(triangle, target[:, None], LeastSquares(), "bic")
    else:
        keys = space.choose(triangle, responses, LeastSquares(), "aic")
    return search.joined(outcome.task, scores, [*models, *map(space.model_of, keys)])


def _term_and_column(outcome: Outcome, model: Model, name: str) -> tuple[Term, Column]:
    (laid_out,) = columns_of_models(outcome.encoding, [model], np.inf)
    position = laid_out.names(outcome.encoding).index(name)
    terms = [term for term, columns in laid_out.by_term.items() for _ in columns]
    return terms[position], laid_out.columns[position]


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
    column_names = predictor.model_columns.names(predictor.encoding)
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
                layout = Layout.of_model(predictor.encoding, predictor.model_columns)
                contrast, said = _read(layout, predictor, column_names.index(label), label)
            contrasts[label] = contrast
            remarks += said

    gradients = np.array(list(contrasts.values()))
    # Estimability is judged against the rows fitted, so each contrast gets the size of its column.
    columns = [predictor.model_columns.columns[column_names.index(label)] for label in contrasts]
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
    laid_out = predictor.model_columns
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
    position = predictor.model_columns.names(predictor.encoding).index(label)
    values = predictor.design.matrix([predictor.model_columns.columns[position]])[0]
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


@dataclass(frozen=True)
class _Average:
    """One estimate, with its gradient in the coefficients."""

    value: float
    gradient: Floats
    is_estimable: bool


@dataclass(frozen=True)
class _Shift:
    """What some changes add to each row fitted."""

    matrix: Floats  # to the columns of the design that they reach
    linear: Floats  # to the linear predictor, offsets included


@dataclass(frozen=True)
class _Sample:
    """The rows that a model was fitted to, and what it predicts when their columns change."""

    outcome: Outcome
    predictor: Predictor
    _levels: dict[Any, list[Any] | None] = field(default_factory=dict)  # those found so far

    @cached_property
    def variables(self) -> Variables:
        search = self.outcome.request.search
        if isinstance(search, Fitted):
            return Variables(dict(search.frame.items()), {}, search.frame.index)
        return self.predictor.encoding.dataset.variables

    @cached_property
    def factors(self) -> dict[Any, list[Factor]]:
        """Each column that the regressors use, with the factors that use it."""
        search = self.outcome.request.search
        factors = list(self.predictor.encoding.sources.values())
        if isinstance(search, Fitted):
            factors = []
            for model in self.outcome.scores.peers:
                layout = search.layout(search.models.index(model))
                if layout is None:
                    raise ValueError(
                        "A fit without a formula does not say how its columns depend on each "
                        "other. Compare formulas, or use effect for a coefficient."
                    )
                factors += layout.factors.values()
        by_column: dict[Any, list[Factor]] = {}
        for factor in factors:
            for name in _columns_used(factor):
                if self.variables.has_rows(name) and np.ndim(self.variables[name]) == 1:
                    by_column.setdefault(name, []).append(factor)
        return by_column

    @cached_property
    def absorbed(self) -> set[Any]:
        """The columns that the absorbed effects use."""
        codes = (code for term in self.predictor.model_columns.effects for code in term)
        return {name for code in codes for name in read_code(code).variables}

    def column(self, name: Any) -> pd.Series:
        """On all rows of the data."""
        if name in self.absorbed:
            raise ValueError(
                f"{name} is part of the absorbed effects, which have no standard errors. Write "
                "those terms in the formula, with at most a hundred levels."
            )
        if name not in self.factors:
            known = [own for own in self.factors if own not in self.absorbed]
            raise ValueError(
                f"{name!r} is not a column that the regressors use. They use "
                f"{listing(known, 12) or 'none'}.{suggestion(str(name), known)}"
            )
        values = self.variables[name]
        if not isinstance(values, pd.Series):  # an array of the caller's
            values = as_column(values, name)
        return values.set_axis(self.variables.index)

    def fitted(self, name: Any) -> pd.Series:
        """On the rows fitted."""
        return self.column(name)[self.predictor.encoding.rows]

    def levels(self, name: Any) -> list[Any] | None:
        """The values of a factor or a 0/1 column; None for a column that has a slope."""
        if name not in self._levels:
            values = self.fitted(name)
            self._levels[name] = None
            if self.is_factor(name) or (values.dtype.kind in "iuf" and _is_dummy(values)):
                used = pd.Categorical(values).remove_unused_categories()
                self._levels[name] = used.categories.tolist()
        return self._levels[name]

    def is_factor(self, name: Any) -> bool:
        """Whether the model knows only the values that the column has in the rows fitted."""
        dtype = self.column(name).dtype
        if dtype.kind in "iufmM" or isinstance(dtype, pd.PeriodDtype):
            return any(_is_boxed(factor, name) for factor in self.factors[name])
        return True

    def setting(self, name: Any, value: Any) -> pd.Series:
        """A column that has one value in every row, or the values given for each."""
        column = self.column(name)
        if not pd.api.types.is_list_like(value):
            new = _like(as_column([value], str(name)), column, name)
            self._refuse_new_levels(name, new)
            return new.repeat(len(column)).set_axis(column.index)
        new, lacking = aligned(value, str(name), Table(None), column.index)
        refuse_unaligned(lacking, self.predictor.encoding.rows)
        new = _like(new, column, name)
        self._refuse_new_levels(name, new[self.predictor.encoding.rows])
        return new

    def _refuse_new_levels(self, name: Any, new: pd.Series) -> None:
        if not self.is_factor(name):
            return
        levels = self.levels(name) or []
        for value in new.unique().tolist():
            if value not in levels:
                raise ValueError(
                    f"{name} is never {value!r} in the rows fitted. Its levels are "
                    f"{listing(map(repr, levels), 12)}.{suggestion(str(value), levels)}"
                )

    def remarks_on(self, changes: Changes) -> Iterator[str]:
        for name, new in changes.items():
            if self.is_factor(name):
                continue
            seen = self.fitted(name)
            new = new[self.predictor.encoding.rows]
            if new.min() < seen.min() or new.max() > seen.max():
                yield (
                    f"{name} is set outside the data, which run from {_shown(seen.min())} to "
                    f"{_shown(seen.max())}, so the estimate rests on the model's form alone."
                )

    def sources_using(self, names: Iterable[Any]) -> list[str]:
        """The keys of those of the encoding's sources that may depend on some columns."""
        sources = self.predictor.encoding.sources
        if isinstance(self.outcome.request.search, Fitted):
            return list(sources)
        return [key for key in sources if set(names).intersection(_columns_used(sources[key]))]

    def encoded(self, changes: Changes) -> Encoding:
        """The rows fitted, with some columns changed."""
        encoding = self.predictor.encoding
        dataset = encoding.dataset
        search = self.outcome.request.search
        variables = replace(self.variables, columns=self.variables.columns | changes)
        if isinstance(search, Fitted):
            options = {name: dataset.variables[name] for name in dataset.roles.values()}
            changed = encoding.on(search.read_new(encoding, options | variables.columns))
        else:
            # The other factors stay as they are, so a change of the time does not disorder lags.
            values = dict(encoding.values)
            for key in self.sources_using(changes):
                values[key] = read_new(encoding.sources[key], self.variables, variables)
            dataset = replace(dataset, variables=variables)
            changed = replace(encoding, dataset=dataset, values=values)

        changed = changed.at(encoding.rows)
        numbers = (changed.values[key][changed.kept] for key in self.sources_using(changes))
        if changed.nobs < encoding.nobs or not all(np.isfinite(own).all() for own in numbers):
            raise ValueError(
                f"The formula has no value for some rows at these values of {listing(changes)}, "
                "or next to them, as with a new level or the log or root of zero. Use contrast or "
                "at= with other values."
            )
        return changed

    @cached_property
    def observed(self) -> Regressors:
        return self.predictor.regressors(self.predictor.encoding)

    @cached_property
    def linear(self) -> Floats:
        return self.predictor.linear(self.observed)

    def shifts(self, *changes: Changes) -> tuple[list[int], list[_Shift]]:
        """The positions of the columns that any of the changes reach, and what each does."""
        predictor = self.predictor
        keys = self.sources_using([name for own in changes for name in own])
        products: Sequence[Any] = predictor.model_columns.columns
        reached = [j for j, atoms in enumerate(products) if any(atom[0] in keys for atom in atoms)]
        columns = [products[j] for j in reached]
        before = Design(partial(filler, predictor.encoding), self.linear).matrix(columns).T
        offset = predictor.likelihood.known(predictor.encoding)
        shifts = []
        for own in changes:
            on = self.encoded(own)
            matrix = Design(partial(filler, on), self.linear).matrix(columns).T - before
            linear = matrix @ predictor.solution.coefficients[reached]
            shifts.append(_Shift(matrix, linear + (predictor.likelihood.known(on) - offset)))
        return reached, shifts

    def link_derivatives(self, linear: Floats) -> tuple[Floats, Floats]:
        """The first and second derivative of the mean in the linear predictor."""
        likelihood = self.predictor.likelihood
        if not isinstance(likelihood, GLM):
            return np.ones(len(linear)), np.zeros(len(linear))
        if np.isnan(likelihood.mean(linear)).any():
            raise ValueError(
                "At these values the link gives some rows a mean outside the family's range. Use "
                "values nearer the data, or the log or logit link."
            )
        link = likelihood.family.source.link
        return link.inverse_deriv(linear), link.inverse_deriv2(linear)

    def difference(self, a: Changes, b: Changes) -> _Average:
        """The mean prediction under `a`, less that under `b`."""
        reached, (first, second) = self.shifts(a, b)
        mean = self.predictor.likelihood.mean
        rate_first = self.link_derivatives(self.linear + first.linear)[0]
        rate_second = self.link_derivatives(self.linear + second.linear)[0]
        value = (mean(self.linear + first.linear) - mean(self.linear + second.linear)).sum()
        gradient = (rate_first - rate_second) @ self.observed.matrix
        gradient[reached] += rate_first @ first.matrix - rate_second @ second.matrix
        weight = np.abs(rate_first).sum() + np.abs(rate_second).sum()
        return self._average(value, gradient, weight, 1.0)

    def slope(self, name: Any, changes: Changes) -> _Average:
        """The mean derivative of the prediction in a column, under some changes."""
        step, length = _step(self.fitted(name))
        centre = changes.get(name, self.column(name))
        below = changes | {name: centre - step}
        above = changes | {name: centre + step}
        with warnings.catch_warnings(), np.errstate(invalid="ignore"):
            warnings.simplefilter("ignore", ExtrapolationWarning)  # the step passes the last knot
            reached, (lower, here, upper) = self.shifts(below, changes, above)
        change = _over_one_step(lower, here, upper)
        rate, curvature = self.link_derivatives(self.linear + here.linear)
        bend = curvature * change.linear
        gradient = bend @ self.observed.matrix
        gradient[reached] += bend @ here.matrix + rate @ change.matrix
        return self._average(float(rate @ change.linear), gradient, np.abs(rate).sum(), length)

    def _average(self, value: float, gradient: Floats, weight: float, length: float) -> _Average:
        """From sums over the rows, of changes over a `length` of the column."""
        # Over its weight the gradient is a mean of rows, with the rounding error of one of them.
        is_estimable = self.predictor.solution.is_estimable(gradient[None] / weight)[0]
        divisor = self.predictor.encoding.nobs * length
        return _Average(value / divisor, gradient / divisor, bool(is_estimable))


def _columns_used(factor: Factor) -> list[Any]:
    """Those whose values it takes. The unit and the time of lags only order the rows."""
    expression = factor.expression
    ordering: set[Any] = set()
    for call in expression.ordered_calls():
        basis = expression.basis_of(call)
        assert basis
        arguments = basis.bind(call.args, {str(item.arg): item.value for item in call.keywords})
        for role in arguments.keys() & {"by", "time"}:
            ordering.update(read_code(ast.unparse(arguments[role])).variables)
        ordering.difference_update(read_code(ast.unparse(arguments["x"])).variables)
    for call in expression.syntax.calls:
        if called_name(call) == "groupby":
            for key in call.args:
                ordering.update(read_code(ast.unparse(key)).variables)
    return [name for name in expression.syntax.variables if name not in ordering]


def _is_boxed(factor: Factor, name: Any) -> bool:
    """Whether the factor is `C(name, ...)`, with a level for each value of the column."""
    call = factor.expression.syntax.root
    if not isinstance(factor, Levels) or not isinstance(call, ast.Call) or not call.args:
        return False
    return called_name(call) == "C" and ast.unparse(call.args[0]) in (name, f"Q({name!r})")


def _is_dummy(values: pd.Series) -> bool:
    return set(pd.unique(values.dropna())) == {0, 1}


def _like(new: pd.Series, column: pd.Series, name: Any) -> pd.Series:
    """New values of a column, in the type that the formula's code expects of it."""
    is_number = new.dtype.kind in "biuf"
    if column.dtype.kind in "iuf":
        if not is_number:
            raise ValueError(f"{name} holds numbers, so it cannot be set to {brief(new.iloc[0])}.")
        if new.dtype == bool:
            return new.astype(int)
        return new
    if column.dtype.kind == "M":
        if is_number:
            raise ValueError(f"{name} holds dates, so set it to one, such as '2020-01-31'.")
        dates = pd.to_datetime(new)
        if dates.dt.tz is None:
            return dates.dt.tz_localize(column.dt.tz)
        return dates
    # A cast would turn an unknown label into a missing value, or into True.
    if isinstance(column.dtype, pd.PeriodDtype) or new.isin(column.unique()).all():
        return new.astype(column.dtype)
    return new


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return str(value).removesuffix(" 00:00:00")


def _step(values: pd.Series) -> tuple[Any, float]:
    """The step of a derivative, and its length in the slope's units: days for dates."""
    if isinstance(values.dtype, pd.PeriodDtype):
        return 1, 1.0
    if values.dtype.kind in "mM":
        step = (values.std() * _STEP).ceil("us") + pd.Timedelta(microseconds=1)
        return step, step / pd.Timedelta(days=1)
    spread = values.std() or 1.0
    nearest = values[values != 0].abs().min()
    length = np.clip(_STEP_NEAR_ZERO * nearest, _LEAST_STEP * spread, _STEP * spread)
    # A power of two is added without rounding, if the values have the digits for it.
    length = max(2.0 ** np.floor(np.log2(length)), np.spacing(float(values.abs().max())))
    return length, length


def _over_one_step(lower: _Shift, here: _Shift, upper: _Shift) -> _Shift:
    """The mean of the changes on the two sides; in a row at a jump, that on the smooth side."""
    before = here.linear - lower.linear
    after = upper.linear - here.linear
    share = np.full(len(before), 0.5)  # of the side after
    share[np.abs(before) > _JUMP * np.abs(after)] = 1
    share[np.abs(after) > _JUMP * np.abs(before)] = 0
    matrix = (1 - share[:, None]) * (here.matrix - lower.matrix)
    matrix += share[:, None] * (upper.matrix - here.matrix)
    return _Shift(matrix, (1 - share) * before + share * after)


def average_slopes(outcome: Outcome, predictor: Predictor, variables: Any, at: Any) -> Estimates:
    """The slope in each column, or each level against the first, at each point of `at`."""
    sample = _Sample(outcome, predictor)
    names = _names(sample, variables)
    grid = _grid(at, names)
    levels = {name: sample.levels(name) for name in names}
    points = list(itertools.product(*grid.values()))
    count = len(points) * sum(len(own) - 1 if own else 1 for own in levels.values())
    if count > MAX_ESTIMATES:
        raise ValueError(
            f"That asks for {count:,} estimates, and the limit is {MAX_ESTIMATES:,}. Name fewer "
            "variables, or fewer values in at=."
        )

    averages: dict[tuple[Any, ...], _Average] = {}
    remarks: list[str] = []
    for name in names:
        remarks += _remarks_on_variable(sample, name, levels[name])
        for point in points:
            changes = {key: sample.setting(key, v) for key, v in zip(grid, point, strict=True)}
            remarks += sample.remarks_on(changes)
            for label, average in _slopes_of(sample, name, levels[name], changes):
                averages[(label, *point)] = average
    if variables is None:
        averages = {key: own for key, own in averages.items() if own.gradient.any()} or averages
    flat = [key[0] for key, own in averages.items() if not own.gradient.any()]
    if flat and len(flat) == len(averages):
        raise ValueError(
            f"The model has no slope in {listing(dict.fromkeys(flat))} there, and changes only by "
            "jumps if at all. Use contrast, with a value on each side of a jump."
        )

    labels = pd.MultiIndex.from_tuples(list(averages), names=["variable", *grid])
    meaning = f"the change in {response_name(predictor)} for one unit more of the variable"
    if grid:
        meaning += f", with {listing(grid)} set to the value shown"
    if grid and len(labels.unique(0)) == 1:
        meaning = meaning.replace("the variable", labels[0][0], 1)
        labels = labels.droplevel(0)
    elif not grid:
        labels = labels.get_level_values(0)
    name = listing(dict.fromkeys(key[0] for key in averages))
    return _estimates(sample, name, labels, list(averages.values()), meaning, remarks)


def _names(sample: _Sample, variables: Any) -> list[Any]:
    """By default all the columns used, but for those of absorbed effects and a lagged response."""
    if variables is not None:
        return checked_names(variables)
    left_out = set(sample.absorbed)
    for code in sample.predictor.model.responses:
        for name in read_code(code).variables:
            if any(factor.expression.looks_back() for factor in sample.factors.get(name, [])):
                left_out.add(name)
    names = [name for name in sample.factors if name not in left_out]
    if not names:
        raise ValueError(
            "The regressors name no column besides a lagged response and absorbed effects. Pass "
            "data=, and write x in the formula in place of frame.x."
        )
    return names


def _grid(at: Any, names: list[Any]) -> dict[Any, list[Any]]:
    """The values that each column is set to."""
    if at is None:
        return {}
    if not isinstance(at, Mapping):
        if len(names) > 1:
            raise ValueError(
                "With several variables, at= must say which column to set, as in "
                f"at={{{names[0]!r}: [...]}}."
            )
        at = {names[0]: at}
    grid = {}
    for name, values in at.items():
        grid[name] = list(values) if pd.api.types.is_list_like(values) else [values]
        if not grid[name] or np.ndim(grid[name]) > 1:
            raise ValueError(f"at= needs a value of {name} or a list of them, not {brief(values)}.")
    return grid


def _slopes_of(
    sample: _Sample, name: Any, levels: list[Any] | None, changes: Changes
) -> Iterator[tuple[str, _Average]]:
    if levels is None:
        yield str(name), sample.slope(name, changes)
        return
    if name in changes:
        raise ValueError(
            f"{name} has levels and no slope, so at= cannot set it. Set another column, as in "
            "at={'x': [0, 1]}, or use contrast for two levels."
        )
    first = changes | {name: sample.setting(name, levels[0])}
    is_dummy = levels == [0, 1] and sample.column(name).dtype.kind in "iuf"
    for level in levels[1:]:
        label = str(name) if is_dummy else f"{name}[T.{level}]"
        yield label, sample.difference(changes | {name: sample.setting(name, level)}, first)


def _remarks_on_variable(sample: _Sample, name: Any, levels: list[Any] | None) -> Iterator[str]:
    factors = sample.factors[name]
    dtype = sample.column(name).dtype
    if levels is not None:
        yield f"{name} is compared with its first level, {levels[0]!r}."
    elif dtype.kind in "mM":
        yield f"The slope in {name} is per day."
    elif isinstance(dtype, pd.PeriodDtype):
        yield f"The slope in {name} is per period."
    jumps = [factor.code for factor in factors if isinstance(factor, Levels)]
    if levels is None and jumps:
        codes = listing(dict.fromkeys(jumps))
        yield f"A slope leaves out the jumps of {codes}; contrast counts them."
    if any(factor.expression.looks_back() for factor in factors):
        yield f"The earlier values of {name} change with it, so its lags add up."


def average_contrast(outcome: Outcome, predictor: Predictor, a: Any, b: Any) -> Estimates:
    """The mean prediction with the columns in `a` set for every row, less that with `b`."""
    sample = _Sample(outcome, predictor)
    changes = []
    texts = []
    for values in (a, b):
        if not isinstance(values, Mapping):
            raise TypeError(
                "contrast takes two dicts of values by column, as in contrast({'x': 1}, {'x': 0}); "
                f"got {brief(values)}."
            )
        changes.append({name: sample.setting(name, value) for name, value in values.items()})
        texts.append(_described(values))
    remarks = [remark for own in changes for remark in sample.remarks_on(own)]
    meaning = f"{response_name(predictor)} with {texts[0]}, less that with {texts[1]}"
    labels = pd.Index([f"{texts[0]} against {texts[1]}"], name="contrast")
    return _estimates(sample, labels[0], labels, [sample.difference(*changes)], meaning, remarks)


def _described(values: Mapping[Any, Any]) -> str:
    parts = []
    for name, value in values.items():
        if pd.api.types.is_list_like(value):
            parts.append(f"{name} as given")
        else:
            parts.append(f"{name} = {_shown(value)}")
    return ", ".join(parts) or "the data as observed"


def _estimates(
    sample: _Sample,
    name: str,
    labels: pd.Index,
    averages: list[_Average],
    meaning: str,
    remarks: list[str],
) -> Estimates:
    meaning += ", averaged over the rows fitted"
    if "weights" in sample.predictor.encoding.dataset.roles:
        meaning += ", which count alike whatever their weights"
    return Estimates(
        name,
        labels,
        np.array([average.value for average in averages]),
        np.array([average.gradient for average in averages]),
        np.array([average.is_estimable for average in averages]),
        meaning,
        list(dict.fromkeys(remarks)),
    )


@dataclass(frozen=True, repr=False, eq=False)
class Effect(Report):
    """What `Selection.effect`, `slopes` and `contrast` return.

    Attributes
    ----------
    coef, std_err, ci_lower, ci_upper, pvalue : float or Series
        Floats for one estimate, and Series for several. They can also be read as items. Each
        interval and p-value is for its own estimate, with no adjustment for the others.
    table : DataFrame
        Those five, with a row for each estimate.
    name : str
        What was asked for.
    meaning : str
        What is estimated, in words.
    formula : str
        The model that it was estimated in.
    method : {"reference", "double selection"}
        How that model was found.
    alpha : float
    cov_type : str
    notes : tuple of str
        What to know before trusting the estimates.

    Examples
    --------
    >>> import statsmodels.api as sm
    >>> import sm_infocrit as ic
    >>> data = sm.datasets.stackloss.load_pandas().data
    >>> ic.select_terms("STACKLOSS ~ .", data).slopes().table.coef.round(2).to_dict()
    {'AIRFLOW': 0.72, 'WATERTEMP': 1.3, 'ACIDCONC': -0.15}
    """

    coef: Any
    std_err: Any
    ci_lower: Any
    ci_upper: Any
    pvalue: Any
    name: str
    formula: str
    alpha: float
    cov_type: str
    # A pickle of format 2 lacks the rest, and so gets these values.
    method: str = "double selection"
    meaning: str = "the regressor's coefficient"
    notes: tuple[str, ...] = ()
    _kind: str = "effect"
    _errors: str = ""
    _labels: pd.Index | None = None

    @property
    def table(self) -> pd.DataFrame:
        labels = self._labels
        if labels is None:
            labels = pd.Index([self.name], name="regressor")
        return pd.DataFrame({name: np.ravel(getattr(self, name)) for name in _FIGURES}, labels)

    def __getitem__(self, key: Any) -> Any:
        table = self.table
        if len(table) == 1:
            return table.iloc[0].loc[key]
        return table[key]

    def summary(self) -> Summary:
        """The estimates, what they mean, and the model that they come from."""
        table = self.table
        facts = [
            ("Estimate", self.meaning),
            ("Method", _METHODS[self.method]),
            ("Model", self.formula),
            ("Errors", self._errors or self.cov_type),
            ("Interval", self._level),
        ]
        header = [", ".join(map(str, table.index.names)), *_FIGURES]
        labels = table.index
        if labels.dtype.kind == "f":
            labels = labels.map("{:.6g}".format)
        rows = []
        for label, figures in zip(label_texts(labels), table.to_numpy(), strict=True):
            rows.append([label, *formatted(figures[:-1], 4, alike=False), p_value(figures[-1])])
        return Summary(self._title.capitalize(), facts, header, rows, [], list(self.notes))

    def plot(self, ax: Any = None) -> Any:
        """Draw the estimates with their intervals.

        Slopes at several values are drawn along them. So are the coefficients of a factor whose
        levels are numbers, as in an event study. Other estimates are listed.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import sm_infocrit as ic
        >>> selection = ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve())
        >>> selection.slopes("x", at=[0.5, 1.0, 1.5]).plot().axes[0].get_xlabel()
        'x'
        """
        table = self.table
        quantity = self._kind
        if self._kind == "slope" and "variable" not in table.index.names:
            quantity = f"slope in {self.name}"
        return plot_estimates(table, f"{quantity}, with {self._level} interval", ax)

    @property
    def _level(self) -> str:
        return f"{100 * (1 - self.alpha):g}%"

    @property
    def _title(self) -> str:
        if np.ndim(self.coef):
            return f"{self._kind}s"
        return self._kind


def effects(
    outcome: Outcome, reference: Reference | None, notes: Sequence[str], names: Any, alpha: float
) -> Effect:
    names = checked_names(names)
    method = "reference" if reference else "double selection"
    reference = model_for(outcome, reference, names)
    estimates = coefficients(outcome, reference.predictor, names)
    return _result("effect", estimates, reference, notes, alpha, method)


def slopes(
    outcome: Outcome,
    reference: Reference | None,
    notes: Sequence[str],
    variables: Any,
    at: Any,
    alpha: float,
) -> Effect:
    reference = require(reference, "slopes")
    estimates = average_slopes(outcome, reference.predictor, variables, at)
    return _result("slope", estimates, reference, notes, alpha)


def contrast(
    outcome: Outcome,
    reference: Reference | None,
    notes: Sequence[str],
    a: Any,
    b: Any,
    alpha: float,
) -> Effect:
    reference = require(reference, "contrast")
    estimates = average_contrast(outcome, reference.predictor, a, b)
    return _result("contrast", estimates, reference, notes, alpha)


def _result(
    kind: str,
    estimates: Estimates,
    reference: Reference,
    notes: Sequence[str],
    alpha: float,
    method: str = "reference",
) -> Effect:
    formula = reference.predictor.model.formula
    remarks = [*estimates.remarks, *bearing_on_effect(notes)]
    is_estimable = estimates.is_estimable
    if not is_estimable.all():
        message = (
            f"The data cannot tell the {kind} for "
            f"{listing(label_texts(estimates.labels[~is_estimable]))} from the other terms of the "
            "model: they explain it entirely, or it needs a combination of levels that no row has."
        )
        if not is_estimable.any():
            raise ValueError(f"{message} The model is {formula}. {_REMEDIES[kind]}")
        warnings.warn(message, RuntimeWarning, stacklevel=4)
        remarks.insert(0, message)

    labels = label_texts(estimates.labels)
    tests = {labels[row]: estimates.gradients[[row]] for row in np.flatnonzero(is_estimable)}
    remarks += omitted_time_notes(reference, tests, alpha)

    values = np.where(is_estimable, estimates.values, np.nan)
    std_errors, dfs = reference.std_errors(estimates.gradients)
    std_errors = np.where(is_estimable, std_errors, np.nan)
    half_widths = stats.t.isf(alpha / 2, dfs) * std_errors
    with np.errstate(divide="ignore", invalid="ignore"):  # an exact fit has no error
        pvalues = 2 * stats.t.sf(np.abs(values) / std_errors, dfs)
    columns = [values, std_errors, values - half_widths, values + half_widths, pvalues]
    figures: dict[str, Any] = {}
    for figure, column in zip(_FIGURES, columns, strict=True):
        if len(column) == 1:
            figures[figure] = float(column[0])
        else:
            figures[figure] = pd.Series(column, estimates.labels, name=figure)
    return Effect(
        **figures,
        name=estimates.name,
        formula=formula,
        alpha=alpha,
        cov_type=reference.covariance.kind,
        method=method,
        meaning=estimates.meaning,
        notes=tuple(map(str, remarks)),
        _kind=kind,
        _errors=reference.description,
        _labels=estimates.labels,
    )
