"""Average slopes and contrasts of the mean response, in the reference model.

Some columns of the data are changed and the model's terms are evaluated again, so every term that
uses one of them counts. With m the mean response and w the weights of the rows, the estimates are

    contrast    sum(w (m(a) - m(b))) / sum(w), where a and b are two settings of some columns;
    slope       sum(w dm / dx) / sum(w), by a central difference.

Their errors follow from their gradients in the coefficients, with the rows held fixed.

References
----------
Graubard and Korn (1999), Predictive margins with survey data.

Wooldridge (2010), Econometric Analysis of Cross Section and Panel Data, section 2.2.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import brief, listing
from ..formulas.columns import PLAIN, filler
from ..formulas.encoding import Encoding
from ..formulas.factor import Levels
from ..formulas.syntax import read_code
from ..formulas.terms.bs import ExtrapolationWarning
from ..formulas.timeline import lagged_response
from ..likelihoods.designs import offset_of
from ..linalg.arrays import Floats
from ..linalg.design import Design
from ..linalg.family import NORMAL, Family
from ..parallel import ignoring
from .effects import checked_names, response_name
from .estimates import Estimate, Estimates
from .reference import Reference
from .settings import Changes, Sample, shown

MAX_ESTIMATES = 2000

# The step of a derivative, in standard deviations of the column. It leaves ten digits after
# rounding, and is still short against a wave that repeats thousands of times.
_STEP = 1e-6
# For a log, the step must also be short against the value nearest zero; but rounding sets a floor.
_STEP_NEAR_ZERO = 1e-3
_LEAST_STEP = 1e-10
# A row is at a jump if the fit changes this many times as much on one side of it as on the other.
_JUMP = 10


@dataclass(frozen=True)
class _Question:
    """The mean prediction under the settings `a` less that under `b`; or a slope under `a`."""

    a: Mapping[Any, Any]  # by column, its value
    b: Mapping[Any, Any] | None = None
    variable: Any = None  # of a slope
    step: Any = None  # of its central difference
    length: float = 1.0  # of that step, in the slope's units

    @property
    def names(self) -> frozenset[Any]:
        """The names of all the columns that it sets or changes."""
        return frozenset([*self.a, *(self.b or ()), *self.changed])

    @property
    def changed(self) -> list[Any]:
        """The columns whose change it is about."""
        if self.b is None:
            return [self.variable]
        shared = self.a.keys() & self.b.keys()
        held = {name for name in shared if np.array_equal(self.a[name], self.b[name])}
        return [name for name in {**self.a, **self.b} if name not in held]


@dataclass(frozen=True)
class Averaging:
    """How slopes and contrasts are averaged: over which rows, and on which scale."""

    reference: Reference
    where: Any
    weighted: bool
    is_on_link_scale: bool

    @cached_property
    def sample(self) -> Sample:
        """The rows fitted; or if they are not in memory, a few with all their levels and ranges."""
        predictor = self.reference.predictor
        return Sample(
            self.reference.outcome, replace(predictor, encoding=predictor.encoding.examples())
        )

    def slopes(self, variables: Any, at: Any) -> Estimates:
        """The slope in each column, or each level against the first, at each point of `at`."""
        sample = self.sample
        names = _names(sample, variables)
        grid = _grid(at, names)
        levels = {name: sample.levels(name) for name in names}
        points = list(itertools.product(*grid.values()))
        n_slopes = sum(categories is None for categories in levels.values())
        n_differences = sum(len(categories) - 1 for categories in levels.values() if categories)
        count = len(points) * (n_slopes + n_differences)
        if count > MAX_ESTIMATES:
            raise ValueError(
                f"That asks for {count:,} estimates, and the limit is {MAX_ESTIMATES:,}. Name "
                "fewer variables, or fewer values in at=."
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
        averages = dict(zip(questions, self._answers(list(questions.values())), strict=True))
        if variables is None:
            averages = {
                key: average for key, average in averages.items() if average.gradient.any()
            } or averages
        slope_names = list(dict.fromkeys(key[0] for key in averages))
        if not any(average.gradient.any() for average in averages.values()):
            raise ValueError(
                f"The model has no slope in {listing(slope_names)} there, and changes only by "
                "jumps if at all. Use contrast, with a value on each side of a jump."
            )

        labels = pd.MultiIndex.from_tuples(list(averages), names=["variable", *grid])
        variable = "the variable"
        if not grid:
            labels = labels.get_level_values(0)
        elif len(slope_names) == 1:
            (variable,) = slope_names
            labels = labels.droplevel(0)
        meaning = f"the change in {response_name(sample.predictor)} for one unit more of {variable}"
        if grid:
            meaning += f", with {listing(grid)} set to the value shown"
        rows = list(averages.values())
        return self._estimates("slope", listing(slope_names), labels, rows, meaning, remarks)

    def contrast(self, a: Any, b: Any) -> Estimates:
        """The mean prediction with the columns in `a` set for every row, less that with `b`."""
        sample = self.sample
        remarks: list[str] = []
        for values in (a, b):
            if not isinstance(values, Mapping):
                raise TypeError(
                    "contrast takes two dicts of values by column, as in "
                    f"contrast({{'x': 1}}, {{'x': 0}}); got {brief(values)}."
                )
            remarks += sample.remarks_on(sample.changes(values))
        first = _described(a)
        second = _described(b)
        meaning = f"{response_name(sample.predictor)} with {first}, less that with {second}"
        labels = pd.Index([f"{first} against {second}"], name="contrast")
        rows = self._answers([_Question(a, b)])
        return self._estimates("contrast", labels[0], labels, rows, meaning, remarks)

    def _answers(self, questions: Sequence[_Question]) -> list[Estimate]:
        """An estimate for each question, from one pass over the rows fitted."""
        estimators = [
            self.reference.for_change(question.changed, question.names) for question in questions
        ]
        family = NORMAL if self.is_on_link_scale else self.reference.predictor.likelihood.family
        # A pass over partitions takes these along, and must not take the reference.
        sample = self.sample
        where = self.where
        weighted = self.weighted
        predictors = [estimator.predictor for estimator in estimators]
        reference = self.reference
        dispersion = (
            None if reference.covariance.is_robust else reference.dispersion_of(reference.predictor)
        )

        def sum_each(part: Encoding) -> list[Floats]:
            weights = replace(sample, predictor=replace(sample.predictor, encoding=part)).weights(
                where, weighted
            )
            sums = [np.array(weights.sum())]
            pairs = zip(predictors, questions, strict=True)
            for _, run in itertools.groupby(pairs, lambda pair: (id(pair[0]), pair[1].names)):
                (predictor, *_), asked = zip(*run, strict=True)
                on_part = replace(sample, predictor=replace(predictor, encoding=part))
                sums += _Predictions(on_part, asked[0].names, family, weights, dispersion).sums(
                    asked
                )
            return sums

        total, *all_sums = self.reference.predictor.encoding.reduce(
            sum_each, lambda earlier, later: list(map(np.add, earlier, later))
        )
        if not total > 0:
            raise ValueError("where is False in every row fitted, so there is nothing to average.")
        answers = []
        for estimator, question, sums in zip(estimators, questions, all_sums, strict=True):
            size = sums[0]
            value, of_effects, *gradient = sums[1:] / (total * question.length)
            # Over its size the gradient is a mean of rows, with the rounding error of one row.
            (is_estimable,) = estimator.predictor.solution.is_estimable(sums[None, 3:] / size)
            answers.append(Estimate(estimator, value, np.array(gradient), is_estimable, of_effects))
        return answers

    def _estimates(
        self,
        kind: str,
        name: str,
        labels: pd.Index,
        rows: list[Estimate],
        meaning: str,
        remarks: list[str],
    ) -> Estimates:
        predictor = self.reference.predictor
        if self.is_on_link_scale:
            meaning += f", on the scale of the {predictor.likelihood.family.link_name} link"
        meaning += ", averaged over the " + (
            "rows" if predictor.design.trials is None else "trials"
        )
        meaning += " fitted" if self.where is None else " that where= flags"
        if "weights" in predictor.encoding.dataset.roles:
            meaning += ", by their weights" if self.weighted else ", without their weights"
        if lagged_response(predictor.encoding, predictor.model):
            remarks.append(
                "The response's own lags are held fixed, so this is not the long-run effect. For "
                "that, divide by one less the sum of their coefficients, with effect and transform."
            )
        remarks = list(dict.fromkeys(remarks))
        return Estimates(kind, name, labels, rows, meaning, remarks, self.is_on_link_scale)


# What the model predicts when some columns change


@dataclass(frozen=True)
class _Part:
    """Some of a model's columns on the rows fitted, and what they add to the linear predictor."""

    positions: list[int]
    matrix: Floats
    linear: Floats


@dataclass(frozen=True)
class _Predictions:
    """Those of one fit on a sample, as the columns of the data in `names` take other values."""

    sample: Sample
    names: frozenset[Any]
    family: Family  # whose link takes a linear predictor to the scale that was asked for
    weights: Floats
    dispersion: float | None  # of classical errors; None for robust ones

    def sums(self, questions: Sequence[_Question]) -> list[Floats]:
        """Over the rows, for each: a size, the answer, its error from effects, and its gradient."""
        sums = []
        last: tuple[Any, Any] = (None, None)  # a factor's levels are all compared with the first
        for question in questions:
            changes = self.sample.changes(question.a)
            if question.b is None:
                sums.append(self._slope(question.variable, question.step, changes))
                continue
            if last[0] is not question.b:
                last = question.b, self._part(self.sample.changes(question.b))
            sums.append(self._difference(self._part(changes), last[1]))
        return sums

    @cached_property
    def _sources(self) -> list[str]:
        return self.sample.sources_using(self.names)

    @cached_property
    def _reached(self) -> dict[int, Any]:
        """By their positions, the model's columns that use the names."""
        columns: Sequence[Any] = self.sample.predictor.model_columns.columns
        sources = self._sources
        return {
            j: atoms for j, atoms in enumerate(columns) if any(atom[0] in sources for atom in atoms)
        }

    @cached_property
    def _rest(self) -> _Part:
        """All of the prediction that does not change with the names."""
        predictor = self.sample.predictor
        regressors = predictor.regressors(predictor.encoding)
        observed = self._part_on(predictor.encoding, list(self._reached))
        linear = predictor.linear(regressors) - observed.linear
        matrix = regressors.matrix
        matrix[:, observed.positions] -= observed.matrix  # what absorbed effects explain is left
        positions = np.flatnonzero(matrix.any(axis=0)).tolist()
        return _Part(positions, matrix[:, positions], linear)

    def _part(self, changes: Changes) -> _Part:
        """What the names give after some changes, without the dummies that are then all zero."""
        on = self.sample.encoded(changes, self._sources)
        absent: set[Any] = set()
        for key in self._sources:
            source = on.sources[key]
            if isinstance(source, Levels):
                counts = np.bincount(on.values[key][on.kept], minlength=len(source.levels))
                absent.update((key, PLAIN, level) for level in np.flatnonzero(counts == 0).tolist())
        return self._part_on(
            on, [j for j, atoms in self._reached.items() if absent.isdisjoint(atoms)]
        )

    def _part_on(self, on: Encoding, positions: list[int]) -> _Part:
        columns = [self._reached[j] for j in positions]
        matrix = Design(partial(filler, on), self.weights).matrix(columns).T
        coefficients = self.sample.predictor.solution.coefficients[positions]
        return _Part(positions, matrix, matrix @ coefficients + offset_of(on))

    def _link_derivatives(self, part: _Part) -> tuple[Floats, Floats]:
        """The mean's first and second derivative in the linear predictor, times the weights."""
        linear = self._rest.linear + part.linear
        if np.isnan(self.family.mean(linear)).any():
            raise ValueError(
                "At these values the link gives some rows a mean outside the family's range. Use "
                "values nearer the data, or the log or logit link."
            )
        first, second = self.family.link_derivatives(linear)
        return first * self.weights, second * self.weights

    def _difference(self, first: _Part, second: _Part) -> Floats:
        """The `sums` for the prediction with one part, less that with another."""
        rate_first, _ = self._link_derivatives(first)
        rate_second, _ = self._link_derivatives(second)
        means = [self.family.mean(self._rest.linear + part.linear) for part in (first, second)]
        value = self.weights @ (means[0] - means[1])
        size = np.abs(rate_first).sum() + np.abs(rate_second).sum()
        return self._summed(
            size, value, rate_first - rate_second, (rate_first, first), (-rate_second, second)
        )

    def _slope(self, name: Any, step: Any, changes: Changes) -> Floats:
        """The `sums` for one step in a column, under some changes."""
        centre = changes.get(name, self.sample.column(name))
        parts = []
        with ignoring(ExtrapolationWarning), np.errstate(invalid="ignore"):  # past the last knot
            for shifted in ({name: centre - step}, {}, {name: centre + step}):
                on = self.sample.encoded(changes | shifted, self._sources)
                parts.append(self._part_on(on, list(self._reached)))
        lower, here, upper = parts
        change = _over_one_step(lower, here, upper)
        rate, curvature = self._link_derivatives(here)
        bend = curvature * change.linear
        return self._summed(
            np.abs(rate).sum(), rate @ change.linear, bend, (bend, here), (rate, change)
        )

    def _summed(
        self, size: float, value: Any, rates: Floats, *parts: tuple[Floats, _Part]
    ) -> Floats:
        """`rates` are the value's derivatives in the rest, and each part comes with its own."""
        gradient = np.zeros(len(self.sample.predictor.solution.columns))
        for derivatives, part in [(rates, self._rest), *parts]:
            gradient[part.positions] += derivatives @ part.matrix
        return np.append([size, value, self._error_of_effects(rates, gradient)], gradient)

    def _error_of_effects(self, rates: Floats, gradient: Floats) -> float:
        """Under a link, a mean's slope depends on its absorbed effects, which are estimates too.

        Their influence on the answer is the projection of the `rates` on their dummies.
        """
        solution = self.sample.predictor.solution
        design = solution.triangle.design
        if not design.effects or not rates.any():
            return 0.0
        scaled = (rates / np.sqrt(design.precisions))[:, None]
        influence = (scaled - design.effects.residual(scaled.copy()))[:, 0]
        if self.dispersion is not None:
            variance = self.dispersion * influence @ influence
        else:  # unequal noise also ties the effects to the coefficients
            squares = solution.residuals() ** 2 * design.nobs / solution.df_resid
            tie = squares @ (influence * solution.influence(gradient[None])[0])
            variance = squares @ influence**2 + 2 * max(tie, 0)
        return float(np.sign(rates.sum()) * np.sqrt(variance))


def _over_one_step(lower: _Part, here: _Part, upper: _Part) -> _Part:
    """The mean of the changes on the two sides; in a row at a jump, that on the smooth side."""
    before = here.linear - lower.linear
    after = upper.linear - here.linear
    share = np.full(len(before), 0.5)  # of the side after
    share[np.abs(before) > _JUMP * np.abs(after)] = 1
    share[np.abs(after) > _JUMP * np.abs(before)] = 0
    matrix = (1 - share[:, None]) * (here.matrix - lower.matrix)
    matrix += share[:, None] * (upper.matrix - here.matrix)
    return _Part(here.positions, matrix, (1 - share) * before + share * after)


# From the arguments to the questions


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


def _names(sample: Sample, variables: Any) -> list[Any]:
    """The variables asked for; by default all but absorbed ones and a lagged response."""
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
    sample: Sample, name: Any, levels: list[Any] | None, settings: dict[Any, Any]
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
    first = settings | {name: levels[0]}
    for level in levels[1:]:
        label = str(name) if is_dummy else f"{name}[T.{level}]"
        yield label, _Question(settings | {name: level}, first)


def _remarks_on_variable(sample: Sample, name: Any, levels: list[Any] | None) -> Iterator[str]:
    factors = sample.factors.get(name, [])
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


def _described(values: Mapping[Any, Any]) -> str:
    parts = []
    for name, value in values.items():
        if pd.api.types.is_list_like(value):
            parts.append(f"{name} as given")
        else:
            parts.append(f"{name} = {shown(value)}")
    return ", ".join(parts) or "the data as observed"
