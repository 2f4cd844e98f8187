"""Average slopes and contrasts of the mean response, in the reference model.

Some columns of the data are changed and the model's terms are evaluated again, so every term that
uses one of them counts. With m the mean response and n the rows fitted, the estimates are

    contrast    sum(m(a) - m(b)) / n, where a and b are two settings of some columns;
    slope       sum(dm / dx) / n, by a central difference.

Their errors follow from their gradients in the coefficients, with the rows held fixed.

References
----------
Graubard and Korn (1999), Predictive margins with survey data.

Wooldridge (2010), Econometric Analysis of Cross Section and Panel Data, section 2.2.
"""

import ast
import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import brief, listing, one_of, suggestion
from ..data.dataset import Table, aligned, refuse_unaligned
from ..data.values import as_column
from ..data.variables import Variables
from ..formulas.absorption import Regressors
from ..formulas.columns import filler
from ..formulas.encoding import Encoding
from ..formulas.factor import Factor, Levels
from ..formulas.syntax import called_name, read_code
from ..formulas.terms.bs import ExtrapolationWarning
from ..likelihoods.designs import offset_of
from ..likelihoods.predictor import Predictor
from ..linalg.arrays import Floats, needs_memory
from ..linalg.design import Design
from ..linalg.family import NORMAL, Family
from ..parallel import ignoring
from ..search.run import Outcome
from .effects import Effect, Estimates, checked_names, response_name, with_errors
from .reference import Reference, require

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


def slopes(
    outcome: Outcome,
    reference: Reference | None,
    notes: Sequence[str],
    variables: Any,
    at: Any,
    alpha: float,
    scale: Any,
) -> Effect:
    reference = require(reference, "slopes")
    sample = _Sample.of(outcome, reference.predictor, scale)
    estimates = _average_slopes(sample, reference.predictor, variables, at)
    return with_errors("slope", estimates, reference, notes, alpha)


def contrast(
    outcome: Outcome,
    reference: Reference | None,
    notes: Sequence[str],
    a: Any,
    b: Any,
    alpha: float,
    scale: Any,
) -> Effect:
    reference = require(reference, "contrast")
    sample = _Sample.of(outcome, reference.predictor, scale)
    estimates = _average_contrast(sample, reference.predictor, a, b)
    return with_errors("contrast", estimates, reference, notes, alpha)


# What the model predicts when some columns change


@dataclass(frozen=True)
class _Question:
    """The mean prediction under the settings `a` less that under `b`; or a slope under `a`."""

    a: Mapping[Any, Any]  # by column, its value
    b: Mapping[Any, Any] | None = None
    variable: Any = None  # of a slope
    step: Any = None  # of its central difference
    length: float = 1.0  # of that step, in the slope's units


@dataclass(frozen=True)
class _Estimate:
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
    is_on_link_scale: bool
    _levels: dict[Any, list[Any] | None] = field(default_factory=dict)  # those found so far

    @classmethod
    def of(cls, outcome: Outcome, predictor: Predictor, scale: Any) -> "_Sample":
        """For rows that are not in memory, a few that have all their levels and ranges."""
        is_on_link_scale = one_of(scale, "scale", ["response", "link"]) == "link"
        examples = replace(predictor, encoding=predictor.encoding.examples())
        return cls(outcome, examples, is_on_link_scale)

    @property
    def family(self) -> Family:
        """Whose link takes a linear predictor to the scale that was asked for."""
        if self.is_on_link_scale:
            return NORMAL
        return self.predictor.likelihood.family

    def estimates(self, predictor: Predictor, questions: Sequence[_Question]) -> list[_Estimate]:
        """The answers on all the rows that `predictor` was fitted to, in one pass."""
        outcome = self.outcome
        is_on_link_scale = self.is_on_link_scale
        levels = self._levels

        def sum_each(part: Encoding) -> Floats:
            sample = _Sample(outcome, replace(predictor, encoding=part), is_on_link_scale, levels)
            return np.array([sample.sums(question) for question in questions])

        estimates = []
        all_sums = predictor.encoding.reduce(sum_each, operator.add)
        for question, sums in zip(questions, all_sums, strict=True):
            value, weight = sums[:2]
            gradient = sums[2:]
            # Over its weight the gradient is a mean of rows, with the rounding error of one row.
            is_estimable = predictor.solution.is_estimable(gradient[None] / weight)[0]
            divisor = predictor.encoding.nobs * question.length
            estimates.append(_Estimate(value / divisor, gradient / divisor, bool(is_estimable)))
        return estimates

    def sums(self, question: _Question) -> Floats:
        """Over the rows: the change in the prediction, a weight, and then the change's gradient."""
        if question.b is None:
            return self.slope(question.variable, question.step, self.changes(question.a))
        return self.difference(self.changes(question.a), self.changes(question.b))

    def changes(self, settings: Mapping[Any, Any]) -> Changes:
        return {name: self.setting(name, value) for name, value in settings.items()}

    @cached_property
    def variables(self) -> Variables:
        return self.outcome.request.search.variables(self.predictor.encoding)

    @cached_property
    def factors(self) -> dict[Any, list[Factor]]:
        """Each column that the regressors use, with the factors that use it."""
        search = self.outcome.request.search
        factors = search.factors(self.predictor.encoding, self.outcome.scores)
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
        if not self.outcome.encoding.is_in_memory:
            raise needs_memory(f"Setting {name} to a value for each row")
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
        if self.predictor.encoding.dataset.given:  # a fit's matrices do not say what they use
            return list(sources)
        return [key for key in sources if set(names).intersection(_columns_used(sources[key]))]

    def encoded(self, changes: Changes) -> Encoding:
        """The rows fitted, with some columns changed."""
        encoding = self.predictor.encoding
        search = self.outcome.request.search
        changed = search.with_changes(encoding, changes, self.sources_using(changes))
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
        offset = offset_of(predictor.encoding)
        shifts = []
        for own in changes:
            on = self.encoded(own)
            matrix = Design(partial(filler, on), self.linear).matrix(columns).T - before
            linear = matrix @ predictor.solution.coefficients[reached]
            shifts.append(_Shift(matrix, linear + (offset_of(on) - offset)))
        return reached, shifts

    def link_derivatives(self, linear: Floats) -> tuple[Floats, Floats]:
        """The first and second derivative of the mean in the linear predictor."""
        family = self.family
        if np.isnan(family.mean(linear)).any():
            raise ValueError(
                "At these values the link gives some rows a mean outside the family's range. Use "
                "values nearer the data, or the log or logit link."
            )
        return family.link_derivatives(linear)

    def difference(self, a: Changes, b: Changes) -> Floats:
        """The `sums` for the prediction under `a`, less that under `b`."""
        reached, (first, second) = self.shifts(a, b)
        mean = self.family.mean
        rate_first = self.link_derivatives(self.linear + first.linear)[0]
        rate_second = self.link_derivatives(self.linear + second.linear)[0]
        value = (mean(self.linear + first.linear) - mean(self.linear + second.linear)).sum()
        gradient = (rate_first - rate_second) @ self.observed.matrix
        gradient[reached] += rate_first @ first.matrix - rate_second @ second.matrix
        weight = np.abs(rate_first).sum() + np.abs(rate_second).sum()
        return np.append([value, weight], gradient)

    def slope(self, name: Any, step: Any, changes: Changes) -> Floats:
        """The `sums` for one step in a column, under some changes."""
        centre = changes.get(name, self.column(name))
        below = changes | {name: centre - step}
        above = changes | {name: centre + step}
        with (
            ignoring(ExtrapolationWarning),
            np.errstate(invalid="ignore"),
        ):  # the step passes the last knot
            reached, (lower, here, upper) = self.shifts(below, changes, above)
        change = _over_one_step(lower, here, upper)
        rate, curvature = self.link_derivatives(self.linear + here.linear)
        bend = curvature * change.linear
        gradient = bend @ self.observed.matrix
        gradient[reached] += bend @ here.matrix + rate @ change.matrix
        return np.append([rate @ change.linear, np.abs(rate).sum()], gradient)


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


# From the arguments to the changes, and the estimates' labels


def _average_slopes(sample: _Sample, predictor: Predictor, variables: Any, at: Any) -> Estimates:
    """The slope in each column, or each level against the first, at each point of `at`."""
    names = _names(sample, variables)
    grid = _grid(at, names)
    levels = {name: sample.levels(name) for name in names}
    points = list(itertools.product(*grid.values()))
    n_slopes = sum(own is None for own in levels.values())
    n_differences = sum(len(own) - 1 for own in levels.values() if own)
    count = len(points) * (n_slopes + n_differences)
    if count > MAX_ESTIMATES:
        raise ValueError(
            f"That asks for {count:,} estimates, and the limit is {MAX_ESTIMATES:,}. Name fewer "
            "variables, or fewer values in at=."
        )

    questions: dict[tuple[Any, ...], _Question] = {}
    remarks: list[str] = []
    for name in names:
        remarks += _remarks_on_variable(sample, name, levels[name])
        for point in points:
            settings = dict(zip(grid, point, strict=True))
            remarks += sample.remarks_on(sample.changes(settings))
            for label, question in _slopes_of(sample, name, levels[name], settings):
                questions[(label, *point)] = question
    answers = sample.estimates(predictor, list(questions.values()))
    averages = dict(zip(questions, answers, strict=True))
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
        grid[name] = [values]
        if pd.api.types.is_list_like(values):
            grid[name] = list(values)
        if not grid[name] or np.ndim(grid[name]) > 1:
            raise ValueError(f"at= needs a value of {name} or a list of them, not {brief(values)}.")
    return grid


def _slopes_of(
    sample: _Sample, name: Any, levels: list[Any] | None, settings: dict[Any, Any]
) -> Iterator[tuple[str, _Question]]:
    if levels is None:
        step, length = _step(sample.fitted(name))
        yield str(name), _Question(settings, variable=name, step=step, length=length)
        return
    if name in settings:
        raise ValueError(
            f"{name} has levels and no slope, so at= cannot set it. Set another column, as in "
            "at={'x': [0, 1]}, or use contrast for two levels."
        )
    is_dummy = levels == [0, 1] and sample.column(name).dtype.kind in "iuf"
    for level in levels[1:]:
        label = f"{name}[T.{level}]"
        if is_dummy:
            label = str(name)
        yield label, _Question(settings | {name: level}, settings | {name: levels[0]})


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


def _average_contrast(sample: _Sample, predictor: Predictor, a: Any, b: Any) -> Estimates:
    """The mean prediction with the columns in `a` set for every row, less that with `b`."""
    changes = []
    texts = []
    for values in (a, b):
        if not isinstance(values, Mapping):
            raise TypeError(
                "contrast takes two dicts of values by column, as in contrast({'x': 1}, {'x': 0}); "
                f"got {brief(values)}."
            )
        changes.append(sample.changes(values))
        texts.append(_described(values))
    remarks = [remark for own in changes for remark in sample.remarks_on(own)]
    meaning = f"{response_name(predictor)} with {texts[0]}, less that with {texts[1]}"
    labels = pd.Index([f"{texts[0]} against {texts[1]}"], name="contrast")
    averages = sample.estimates(predictor, [_Question(a, b)])
    return _estimates(sample, labels[0], labels, averages, meaning, remarks)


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
    averages: list[_Estimate],
    meaning: str,
    remarks: list[str],
) -> Estimates:
    if sample.is_on_link_scale:
        meaning += f", on the scale of the {sample.predictor.likelihood.family.link_name} link"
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
        sample.is_on_link_scale,
    )
