"""What `plot_fit` draws: which curves the chosen model has, with their bands and points.

A curve is the mean along one variable, with the other regressors held at typical values.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import listing
from ..data.values import as_column
from ..data.variables import Variables
from ..formulas.factor import Expansion, Factor, Levels, Numbers, read_new
from ..formulas.layout import Layout
from ..formulas.syntax import Term
from ..formulas.terms.fourier import Harmonics
from ..inference.intervals import Band
from ..likelihoods.predictor import Predictor
from ..linalg.arrays import Floats, Ints, factorize
from ..parallel import ignoring
from ..report.plots import (
    LEVEL_COLOURS,
    Bins,
    needs_bins,
    plottable,
)
from ..search.fits import UserFits
from ..search.run import Outcome

Settings = dict[Any, pd.Series]  # by variable, its values on some rows to predict

ALPHA = 0.05
_GRID_POINTS = 200
_MOST_GRID_VALUES = 1000  # where the grid must keep to the values observed
_MOST_LEVELS = 60  # along an axis
_MOST_ANCHOR_ROWS = 2000  # that fix the height of a band
_MOST_CURVES = len(LEVEL_COLOURS)  # in one panel
# In the order of x, a dummy that x determines changes far less often than in a random order.
_SHARE_OF_RANDOM_CHANGES = 0.1


# The model, as a function of the variables of the data


@dataclass(frozen=True)
class Inputs:
    """The variables of one formula, and the columns that it makes of other values of them."""

    layout: Layout
    variables: Variables  # on all the rows of the data
    rows: Any  # flags those fitted

    @classmethod
    def of(cls, outcome: Outcome, predictor: Predictor, position: int) -> "Inputs | None":
        """Where the user passed results, those of the one at `position`; None if it has none."""
        search = outcome.request.search
        encoding = predictor.encoding
        if search.reader.own_fit(position) is None:
            layout = Layout.of_model(encoding, predictor.model_columns)
            return cls(layout, encoding.dataset.variables, encoding.rows)
        of_fit = search.reader.layout(position)
        if of_fit is None or of_fit.fitted is None:
            return None
        names: dict[str, Any] = {}
        for factor in of_fit.factors.values():
            names |= factor.expression.names
        return cls(of_fit, replace(of_fit.fitted, names=names), encoding.rows)

    def names_in(self, factor: Factor) -> list[Any]:
        return list(filter(self.variables.has_rows, factor.expression.syntax.variables))

    @cached_property
    def names(self) -> list[Any]:
        names = [name for factor in self.layout.factors.values() for name in self.names_in(factor)]
        return list(dict.fromkeys(names))

    def factors_with(self, name: Any) -> list[Factor]:
        """The factors that use a variable's present value. Lags are held, like other regressors."""
        factors = [
            factor for factor in self.layout.factors.values() if name in self.names_in(factor)
        ]
        return [factor for factor in factors if not factor.expression.looks_back()]

    def column(self, name: Any) -> pd.Series:
        return as_column(self.variables[name], name)[self.rows].reset_index(drop=True)

    @cached_property
    def movable(self) -> list[Any]:
        """The variables that a plot can set."""
        columns = [name for name in self.names if np.ndim(self.variables[name]) == 1]
        return [name for name in columns if self.factors_with(name)]

    @cached_property
    def discrete(self) -> list[Any]:
        """The movable variables that are dummies or labels."""
        names = []
        for name in self.movable:
            column = self.column(name)
            n_values = column.nunique()
            is_coded = all(isinstance(factor, Levels) for factor in self.factors_with(name))
            # Many values for the rows mean that the formula cuts a number into levels.
            is_label = is_coded and n_values <= max(_MOST_CURVES, len(column) / 4)
            if is_label or n_values <= 2 or not _is_ordered(column):
                names.append(name)
        return names

    @property
    def continuous(self) -> list[Any]:
        return [name for name in self.movable if name not in self.discrete]

    def matrix(self, settings: Settings) -> Floats:
        """The columns with some variables as set, and all else at typical values."""
        count = len(next(iter(settings.values())))
        moving = {factor.code for name in settings for factor in self.factors_with(name)}
        values = {}
        for code, factor in self.layout.factors.items():
            if factor.code not in moving:
                values[code] = np.repeat(self._typical_values[code], count, axis=0)
                continue
            columns = {}
            for name in self.names_in(factor):
                column = settings.get(name)
                if column is None:
                    column = self._typical_column(name, count)
                columns[name] = column.reset_index(drop=True)
            with ignoring():  # a grid may pass a spline's ends by rounding
                new = Variables(columns, {}, pd.RangeIndex(count))
                values[code] = read_new(factor, self.variables, new)
        return self.layout.matrix(values, count)

    @cached_property
    def _typical_values(self) -> dict[str, Any]:
        """Each factor's most common level, or its mean."""
        typical = {}
        for code, factor in self.layout.factors.items():
            values = factor.read(self.variables)[self.rows]
            if isinstance(factor, Levels):
                typical[code] = np.array([np.bincount(values).argmax()])
            else:
                typical[code] = values.mean(axis=0, keepdims=True)
        return typical

    def _typical_column(self, name: Any, count: int) -> pd.Series:
        column = self.column(name)
        if column.dtype.kind in "iuf" and name not in self.discrete:
            return pd.Series(np.full(count, column.mean()))
        return column.mode().iloc[[0] * count]


def _is_ordered(column: pd.Series) -> bool:
    """Whether it holds numbers or times."""
    return column.dtype.kind in "iufmM" or isinstance(column.dtype, pd.PeriodDtype)


@dataclass(frozen=True)
class ChosenFit:
    """The chosen model on the rows fitted."""

    outcome: Outcome
    predictor: Predictor
    band: Callable[[], Band]

    @cached_property
    def inputs(self) -> Inputs | None:
        return Inputs.of(self.outcome, self.predictor, self.outcome.scores.winner)

    @property
    def observed(self) -> Floats:
        return self.predictor.design.response

    @cached_property
    def fitted(self) -> Floats:
        return self.predictor.means(self.predictor.encoding)

    @cached_property
    def weights(self) -> Floats:
        return self.predictor.design.precisions

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The range of the means that the model can give."""
        return self.predictor.likelihood.family.bounds

    @property
    def formula(self) -> str:
        model = self.predictor.model
        if self.inputs is None:
            return str(self.outcome.scores.chosen_label)
        return model.text or model.formula

    @property
    def response_label(self) -> str:
        responses = self.predictor.model.responses
        return f"share of {responses[0]}" if len(responses) > 1 else self.predictor.model.response

    def means_at(self, settings: Settings) -> Floats:
        assert self.inputs
        regressors = self.predictor.at_mean_effects(self.inputs.matrix(settings))
        return self.predictor.likelihood.family.mean(self.predictor.linear(regressors))

    def limits_at(
        self, settings: Settings, means: Floats, rows: Ints, as_observed: Settings
    ) -> tuple[Floats, Floats]:
        """The band about those means; NaN if the reference cannot be evaluated there.

        The two models differ in what typical values of the other variables add, above all where the
        chosen one lacks some. So the reference takes those as they are in some `rows`, and the
        chosen model says what typical values add to that. `as_observed` has those rows' settings.
        """
        assert self.inputs
        reference = self.band().estimator.predictor
        along = self._reference_matrix(settings)
        at_rows = self._reference_matrix(as_observed)
        if along is None or at_rows is None:
            return np.full(len(means), np.nan), np.full(len(means), np.nan)

        def added_by_typical(predictor: Predictor, typical: Floats) -> Floats:
            observed = predictor.design.matrix(predictor.model_columns.columns, rows).T
            weights = reference.solution.triangle.design.precisions[rows]
            return np.asarray(np.average(typical - observed, axis=0, weights=weights))

        regressors = reference.at_mean_effects(along - added_by_typical(reference, at_rows))
        added = added_by_typical(self.predictor, self.inputs.matrix(as_observed))
        regressors = regressors.plus(added @ self.predictor.solution.coefficients)
        return self.band().about_curve(regressors, means, ALPHA)

    def _reference_matrix(self, settings: Settings) -> Floats | None:
        search = self.outcome.request.search
        reference = self.band().estimator.predictor
        if not isinstance(search, UserFits):
            return self._reference_inputs[0].matrix(settings)

        # The reference joins the terms of the user's results, and each of those makes its own.
        by_term: dict[Term, Floats] = {(): np.ones((len(next(iter(settings.values()))), 1))}
        for position, inputs in self._reference_inputs.items():
            parts = search.reader.split(
                position, inputs.matrix(settings), self.outcome.encoding.dataset
            )
            by_term |= {(code,): columns for code, columns in parts.items()}
        terms = reference.model_columns.by_term
        if not by_term.keys() >= terms.keys():
            return None
        return np.hstack([by_term[term] for term in terms])

    @cached_property
    def _reference_inputs(self) -> dict[int, Inputs]:
        """One for a search of formulas; else by position, for each result that has a formula."""
        positions = range(len(self.outcome.scores.models))
        if self.outcome.request.search.reader.own_fit(0) is None:
            positions = range(1)
        reference = self.band().estimator.predictor
        found = {position: Inputs.of(self.outcome, reference, position) for position in positions}
        return {position: inputs for position, inputs in found.items() if inputs}

    # What to draw

    @cached_property
    def curved(self) -> list[Any]:
        """The variables that the search sized or could bend; failing those, the only one."""
        inputs = self.inputs
        if inputs is None:
            return []
        search = self.outcome.request.search
        factors = inputs.layout.factors
        bent = [factors[code] for code in search.varying(self.predictor.model) if code in factors]
        for factor in [
            *factors.values(),
            *search.reader.factors(self.outcome.encoding, self.outcome.scores.comparable),
        ]:
            if isinstance(factor, Expansion) or (isinstance(factor, Numbers) and factor.width > 1):
                bent.append(factor)
        bent = [factor for factor in bent if not factor.expression.looks_back()]
        names = {name for factor in bent for name in inputs.names_in(factor)}

        # A variable that is alone in several factors is bent by hand, as in x + I(x**2).
        alone = Counter(tuple(inputs.names_in(factor)) for factor in factors.values())
        curved = [name for name in inputs.continuous if name in names or alone[name,] > 1]
        return inputs.continuous if not curved and len(inputs.continuous) == 1 else curved

    @cached_property
    def time_order(self) -> Ints | None:
        """The rows fitted from first to last; None unless they are one series."""
        timeline = self.outcome.timeline
        if not timeline or timeline.is_panel or timeline.has_repeats:
            return None
        return timeline.chronology.take(self.predictor.encoding.rows).order()

    def is_time(self, name: Any) -> bool:
        """Whether a variable only grows with time."""
        assert self.inputs
        if self.time_order is None:
            return False
        column = self.inputs.column(name).iloc[self.time_order]
        return bool(column.is_monotonic_increasing and column.is_unique)

    def is_best_seen_over_time(self) -> bool:
        """Whether it is a series with lags or seasons, or regressors that a trend would hide."""
        if self.time_order is None:
            return False
        assert self.outcome.timeline
        inputs = self.inputs
        if inputs and self._has_lags_or_seasons(inputs):
            return True
        if not self.outcome.timeline.is_declared or not all(map(self.is_time, self.curved)):
            return False
        if not inputs or len(self.curved) != 1:
            return True
        (trend,) = self.curved
        return bool(set(inputs.names) - {trend, *_default_by(inputs, trend)})

    def _has_lags_or_seasons(self, inputs: Inputs) -> bool:
        for factor in inputs.layout.factors.values():
            if factor.expression.looks_back():
                return True
            is_wave = isinstance(factor, Expansion) and isinstance(factor.basis, Harmonics)
            if is_wave and len(inputs.layout.factors) > 1:  # alone, it is a curve like any other
                return True
        assert self.outcome.timeline
        ticks = self.outcome.timeline.chronology.ticks[inputs.rows]
        for name in inputs.discrete:
            levels = factorize(inputs.column(name))[0]
            period = levels.max() + 1
            if len(np.unique(levels * period + ticks % period)) == period:  # a level for each phase
                return True
        return False


# Curves


@dataclass(frozen=True)
class Curve:
    """The mean along a variable at one level of `by`, with the points of that level's rows."""

    label: str
    grid: Any
    means: Floats
    lower: Floats
    upper: Floats
    x: Any
    y: Floats


@dataclass(frozen=True)
class Panel:
    variable: Any
    curves: list[Curve]
    holds_others: bool  # at typical values, so that the points are partial residuals
    levels: pd.Index | None  # of a factor, whose curves then have the positions among these for x

    def variation(self) -> float:
        return max(float(np.ptp(curve.means)) for curve in self.curves)


def default_panels(fit: ChosenFit, is_over_time: bool) -> list[Panel]:
    panels = []
    for x in fit.curved:
        assert fit.inputs
        if is_over_time and (fit.is_time(x) or not _is_bent(fit.inputs, x)):
            continue
        try:
            panels.append(_panel(fit, x, _default_by(fit.inputs, x)))
        except ValueError:  # its term has no values for new rows, as ranks have none
            continue
    return panels


def _is_bent(inputs: Inputs, x: Any) -> bool:
    """Whether the formula does more with a variable than take it as it is."""
    return any(factor.code != x for factor in inputs.factors_with(x))


def named_panels(fit: ChosenFit, x: Any, by: Any) -> list[Panel]:
    inputs = fit.inputs
    if inputs is None:
        raise ValueError("x= and by= need a model that was fitted from a formula and a DataFrame.")
    for option, name in (("x", x), ("by", by)):
        if name is None:
            continue
        if name not in inputs.names:
            raise ValueError(
                f"{option}={name!r} is not a variable of the chosen model, which has "
                f"{listing(inputs.names) or 'none'}."
            )
        if not inputs.factors_with(name):
            raise ValueError(
                f"{name} enters the model only by its earlier values, so no curve can follow it. "
                f"Leave out {option}=."
            )
    if x in inputs.discrete and inputs.column(x).nunique() > _MOST_LEVELS:
        raise ValueError(f"x={x!r} has over {_MOST_LEVELS} levels. Use slopes({x!r}) for a table.")
    if by is None:
        return [_panel(fit, x, _default_by(inputs, x))]

    n_levels = inputs.column(by).nunique()
    if n_levels > _MOST_CURVES:
        raise ValueError(
            f"by={by!r} has {n_levels:,} values; the limit is {_MOST_CURVES} curves. Use a factor."
        )
    variables = fit.curved if x is None else [x]
    variables = [name for name in variables if name != by]
    if not variables:
        others = [name for name in inputs.names if name != by]
        raise ValueError(f"Name the variable to draw along with x=, one of {listing(others)}.")
    return [
        _panel(fit, name, _as_many_as_fit(inputs, [by, *_steps(inputs, name)]))
        for name in variables
    ]


def _default_by(inputs: Inputs, x: Any) -> list[Any]:
    """The dummies and factors that x determines, and those that it interacts with."""
    partners = []
    for term, _ in inputs.layout.terms:
        names = [name for code in term for name in inputs.names_in(inputs.layout.factors[code])]
        if x in names:
            partners += [name for name in names if name != x and name in inputs.discrete]
    return _as_many_as_fit(inputs, [*_steps(inputs, x), *partners])


def _steps(inputs: Inputs, x: Any) -> list[Any]:
    """The dummies and factors that are step functions of x, or nearly so.

    Holding one of them still while x moves would leave its jump out of the curve.
    """
    if x in inputs.discrete:
        return []
    values = plottable(inputs.column(x))
    # Ties go in a random order, since the data may be sorted by the dummy.
    shuffled = np.random.default_rng(0).permutation(len(values))
    order = shuffled[np.argsort(values[shuffled], kind="stable")]
    steps = []
    for name in inputs.discrete:
        levels = factorize(inputs.column(name))[0]
        counts = np.bincount(levels)
        n_changes = np.count_nonzero(np.diff(levels[order]))
        n_by_chance = len(levels) - counts @ counts / len(levels)
        has_one_run_each = n_changes == len(counts) - 1 and counts.min() > 1
        if name != x and (has_one_run_each or n_changes < _SHARE_OF_RANDOM_CHANGES * n_by_chance):
            steps.append(name)
    return steps


def _as_many_as_fit(inputs: Inputs, names: list[Any]) -> list[Any]:
    """Those of some variables, taken in turn, whose crossed levels can each have a curve."""
    taken: list[Any] = []
    for name in dict.fromkeys(names):
        if len(_rows_by_level(inputs, [*taken, name])) <= _MOST_CURVES:
            taken.append(name)
    return taken


def _rows_by_level(inputs: Inputs, by: list[Any]) -> list[Ints]:
    if not by:
        return [np.arange(np.count_nonzero(inputs.rows))]
    levels = pd.DataFrame({name: inputs.column(name) for name in by})
    return list(levels.groupby(by, observed=True).indices.values())


def _panel(fit: ChosenFit, x: Any, by: list[Any]) -> Panel:
    inputs = fit.inputs
    assert inputs
    design = fit.predictor.design
    has_lags = any(factor.expression.looks_back() for factor in inputs.layout.factors.values())
    has_offset = design.offset is not None and np.ptp(design.offset) > 0
    holds_others = bool(set(inputs.names) - {x, *by} or has_lags or has_offset or design.effects)
    levels = None
    if x in inputs.discrete:
        levels = pd.Categorical(inputs.column(x)).remove_unused_categories().categories
    curves = [_curve(fit, x, levels, by, rows, holds_others) for rows in _rows_by_level(inputs, by)]
    return Panel(x, curves, holds_others, levels)


def _curve(
    fit: ChosenFit, x: Any, levels: pd.Index | None, by: list[Any], rows: Ints, holds_others: bool
) -> Curve:
    """Over the range of x in some `rows`, which share their level of each of `by`."""
    inputs = fit.inputs
    assert inputs
    observed_x = inputs.column(x).iloc[rows]
    level = {name: inputs.column(name).iloc[rows[:1]] for name in by}

    def settings(along: pd.Series) -> Settings:
        return {x: along} | {name: value.repeat(len(along)) for name, value in level.items()}

    def placed(values: pd.Series) -> Any:
        return plottable(values) if levels is None else levels.get_indexer(values).astype(float)

    grid = (
        _grid(observed_x, inputs.factors_with(x))
        if levels is None
        else observed_x.drop_duplicates()
    )
    means = fit.means_at(settings(grid))
    some = slice(None, None, len(rows) // _MOST_ANCHOR_ROWS + 1)
    lower, upper = fit.limits_at(settings(grid), means, rows[some], settings(observed_x.iloc[some]))

    positions = placed(observed_x)
    bins = Bins(np.arange(len(rows)), np.ones(len(rows)), np.arange(len(rows)))
    if needs_bins(fit.observed):
        bins = Bins.along(positions, fit.weights[rows], None if levels is None else len(rows))
    point_x = bins.means(positions)
    point_y = bins.means(fit.observed[rows])
    if holds_others:
        point_x = positions[bins.middles]
        on_curve = fit.means_at(settings(observed_x.iloc[bins.middles]))
        point_y = _partial_residuals(on_curve, point_y, bins.means(fit.fitted[rows]), fit.bounds)
    label = ", ".join(f"{name} = {value.iloc[0]}" for name, value in level.items())
    return Curve(label, placed(grid), means, lower, upper, point_x, point_y)


def _grid(observed: pd.Series, factors: list[Factor]) -> pd.Series:
    """Where to draw a curve: between the values observed only if the model is defined there."""
    is_smooth = all(
        isinstance(factor, Expansion) or factor.code.isidentifier() for factor in factors
    )
    is_coded = any(isinstance(factor, Levels) for factor in factors)
    kind = observed.dtype.kind
    if (kind == "f" and not is_coded) or (kind in "iu" and is_smooth):
        return pd.Series(np.linspace(observed.min(), observed.max(), _GRID_POINTS))
    values = observed.drop_duplicates().sort_values()
    positions = np.linspace(0, len(values) - 1, min(len(values), _MOST_GRID_VALUES))
    return values.iloc[positions.round().astype(int)]


def _partial_residuals(
    on_curve: Floats, observed: Floats, fitted: Floats, bounds: tuple[float, float]
) -> Floats:
    """Points that stand to the curve as the observed values stand to the fitted ones.

    That is by their difference; by their ratio where a mean must be positive; and by their odds
    ratio where it is a chance. So the points stay in the range of the response.
    """
    low, high = bounds
    if low == -np.inf:
        return on_curve + observed - fitted
    with np.errstate(divide="ignore", invalid="ignore"):  # separation fits some rows by 0 or 1
        successes = on_curve * np.where(observed > 0, observed / fitted, 0)
        if high == np.inf:
            return successes
        failures = (1 - on_curve) * np.where(observed < 1, (1 - observed) / (1 - fitted), 0)
        return successes / (successes + failures)
