"""The picture of the chosen fit: its curve along one variable, with its band."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import listing
from ..data.values import as_column
from ..data.variables import Variables
from ..formulas.absorption import Regressors
from ..formulas.factor import Expansion, Factor, Levels, read_new
from ..formulas.layout import Layout
from ..inference.intervals import Band
from ..likelihoods.predictor import Predictor
from ..linalg.arrays import Floats, Ints
from ..report.plots import Line, plot_curves, plot_observed_against_fitted
from ..search.fits import Fitted
from ..search.run import Outcome

_POINTS = 200
_MOST_CURVES = 12
_MOST_POINTS = 20_000


@dataclass(frozen=True)
class Curve:
    """For one level of `by`."""

    label: str
    grid: pd.Series
    given: dict[Any, pd.Series]  # the grid and the level, by variable
    regressors: Regressors
    x: pd.Series  # of its rows
    rows: Ints  # among those shown
    at_rows: Regressors  # with the others held


@dataclass(frozen=True)
class Sweep:
    variable: Any
    curves: list[Curve]
    holds_others: bool


@dataclass(frozen=True)
class _Sweeper:
    predictor: Predictor
    layout: Layout
    variables: Variables  # of all rows

    def names(self, code: str) -> list[Any]:
        return list(
            filter(self.variables.has_rows, self.layout.factors[code].expression.syntax.variables)
        )

    def column(self, name: Any) -> pd.Series:
        return as_column(self.variables[name], name)[self.predictor.encoding.rows]

    def is_discrete(self, name: Any) -> bool:
        column = self.column(name)
        is_timed = column.dtype.kind in "mM" or isinstance(column.dtype, pd.PeriodDtype)
        factors = [
            factor for code, factor in self.layout.factors.items() if name in self.names(code)
        ]
        is_labelled = all(isinstance(f, Levels) for f in factors) and column.nunique() <= max(
            _MOST_CURVES, len(column) / 4
        )
        return (
            (column.dtype.kind not in "iuf" and not is_timed)
            or column.nunique() <= 2
            or is_labelled
        )

    def default_x(self, preferred: Sequence[str]) -> Any:
        """The one variable of the factor whose size was chosen, else the one under a basis, else the only one."""
        factors = {
            code: f for code, f in self.layout.factors.items() if not f.expression.looks_back()
        }
        bases = [code for code, factor in factors.items() if getattr(factor, "width", 0) > 1]
        for codes in ([code for code in preferred[:1] if code in factors], bases, list(factors)):
            names = {
                name
                for code in codes
                for name in self.names(code)
                if np.ndim(self.variables[name]) == 1
            }
            if len(names := {name for name in names if not self.is_discrete(name)}) == 1:
                return names.pop()
        return None

    def default_by(self, x: Any) -> list[Any]:
        """The dummies and factors that interact with x, unless they are functions of it."""
        terms = [
            [name for code in term for name in self.names(code)] for term, _ in self.layout.terms
        ]
        partners = dict.fromkeys(
            name for names in terms if x in names for name in names if name != x
        )
        by = [
            name
            for name in partners
            if np.ndim(self.variables[name]) == 1 and self.is_discrete(name)
        ]
        return by if np.prod([self.column(name).nunique() for name in by]) <= _MOST_CURVES else []

    def matrix(self, given: dict[Any, pd.Series]) -> Floats:
        """The columns with some variables as given, and the other factors at typical values."""
        count = len(next(iter(given.values())))
        values = {}
        for code, factor in self.layout.factors.items():
            if factor.expression.looks_back() or not given.keys() & set(self.names(code)):
                values[code] = np.repeat(self.typical(factor), count, axis=0)
                continue
            columns = {}
            for name in self.names(code):
                column = given[name] if name in given else self._typical_column(name, count)
                columns[name] = column.reset_index(drop=True)
            new = Variables(columns, {}, pd.RangeIndex(count))
            values[code] = read_new(factor, self.variables, new)
        return self.layout.matrix(values, count)

    def typical(self, factor: Factor) -> Any:
        values = factor.read(self.variables)[self.predictor.encoding.rows]
        return (
            np.array([np.bincount(values).argmax()])
            if isinstance(factor, Levels)
            else values.mean(axis=0)[None]
        )

    def _typical_column(self, name: Any, count: int) -> pd.Series:
        column = self.column(name)
        if column.dtype.kind in "iuf" and not self.is_discrete(name):
            return pd.Series(np.full(count, column.mean()))
        return column.mode().iloc[[0] * count]


def sweep(
    outcome: Outcome, predictor: Predictor, shown: Ints, x: Any = None, by: Any = None
) -> Sweep | None:
    """None if no variable was named, and none stands out or gives a curve. `shown` are among the rows fitted."""
    search = outcome.request.search
    sweeper = _sweeper(outcome, predictor, outcome.scores.winner)
    if sweeper is None:
        if x is None and by is None:
            return None
        raise ValueError("x= and by= need a model that was fitted from a formula and a DataFrame.")
    layout = sweeper.layout
    known = list(dict.fromkeys(name for code in layout.factors for name in sweeper.names(code)))
    for option, name in (("x", x), ("by", by)):
        if name is not None and name not in known:
            raise ValueError(
                f"{option}={name!r} is not a variable of the chosen model, which has {listing(known) or 'none'}."
            )
    variable = sweeper.default_x(search.varying(predictor.model)) if x is None else x
    if variable is None:
        if by is None:
            return None
        raise ValueError(f"Name the variable to draw along with x=, one of {listing(known)}.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter(
                "ignore"
            )  # a grid may pass the ends of a spline's range by rounding
            return _swept(
                sweeper, variable, sweeper.default_by(variable) if by is None else [by], shown
            )
    except ValueError:
        if x is None and by is None:
            return None
        raise


def _sweeper(outcome: Outcome, predictor: Predictor, position: int) -> _Sweeper | None:
    """Among fitted results, for the one at `position`; None if that has no formula."""
    search = outcome.request.search
    if not isinstance(search, Fitted):
        layout = Layout.of_model(predictor.encoding, predictor.model_columns)
        return _Sweeper(predictor, layout, predictor.encoding.dataset.variables)
    own = search.layout(position)
    if own is None or own.fitted is None:
        return None
    names: dict[str, Any] = {}
    for factor in own.factors.values():
        names |= factor.expression.names
    return _Sweeper(predictor, own, replace(own.fitted, names=names))


def regressors_along(outcome: Outcome, predictor: Predictor, curve: Curve) -> Regressors | None:
    """Those of another model, such as the reference, on a curve's grid."""
    search = outcome.request.search
    if not isinstance(search, Fitted):
        sweeper = _sweeper(outcome, predictor, 0)
        assert sweeper
        return predictor.at_mean_effects(sweeper.matrix(curve.given))
    parts = {(): np.ones((len(curve.grid), 1))}
    for position in range(len(search.fits)):
        if sweeper := _sweeper(outcome, predictor, position):
            split = search.split(position, sweeper.matrix(curve.given), outcome.encoding.dataset)
            parts |= {(code,): columns for code, columns in split.items()}
    if not parts.keys() >= predictor.model_columns.by_term.keys():
        return None
    return predictor.at_mean_effects(
        np.hstack([parts[term] for term in predictor.model_columns.by_term])
    )


def _swept(sweeper: _Sweeper, x: Any, by: list[Any], shown: Ints) -> Sweep:
    observed, factors = sweeper.column(x), sweeper.layout.factors
    if observed.dtype.kind not in "iufM" and not isinstance(observed.dtype, pd.PeriodDtype):
        raise ValueError(
            f"x={x!r} must hold numbers or dates. For a curve at each of its levels, pass it as by=."
        )
    moving = [
        c
        for c, f in factors.items()
        if {x, *by} & set(sweeper.names(c)) and not f.expression.looks_back()
    ]
    if not any(x in sweeper.names(code) for code in moving):
        raise ValueError(
            f"{x} enters the model only by its earlier values, so no curve runs along it. Leave out x=."
        )
    keys = pd.DataFrame(
        {name: sweeper.column(name).array for name in by}, pd.RangeIndex(len(observed))
    )
    levels = (
        list(keys.groupby(by, observed=True).indices.values()) if by else [np.arange(len(observed))]
    )
    if len(levels) > _MOST_CURVES:
        raise ValueError(
            f"by={by[0]!r} has {len(levels):,} values; the limit is {_MOST_CURVES} curves. Use a factor."
        )
    is_smooth = all(
        isinstance(factors[code], Expansion) or code == x
        for code in moving
        if x in sweeper.names(code)
    )
    curves = []
    for rows in levels:

        def given(along: pd.Series, row: int = rows[0]) -> dict[Any, pd.Series]:
            return {x: along} | {name: keys[name].iloc[[row] * len(along)] for name in by}

        def held(along: pd.Series) -> Regressors:
            return sweeper.predictor.at_mean_effects(sweeper.matrix(given(along)))

        own, label = (
            np.flatnonzero(np.isin(shown, rows)),
            ", ".join(f"{name} = {keys[name].iloc[rows[0]]}" for name in by),
        )
        grid, at = _grid(observed.iloc[rows], is_smooth), observed.iloc[shown[own]]
        curves.append(
            Curve(label, grid, given(grid), held(grid), at, own, held(at if len(at) else grid))
        )
    design = sweeper.predictor.design
    others = len(moving) < len(factors) or any(
        set(sweeper.names(code)) - {x, *by} for code in moving
    )
    return Sweep(
        x,
        curves,
        others
        or bool(design.effects)
        or (design.offset is not None and bool(np.ptp(design.offset))),
    )


def _grid(observed: pd.Series, is_smooth: bool) -> pd.Series:
    """Between the values observed only where the model is sure to be defined there."""
    low, high = observed.min(), observed.max()
    if observed.dtype.kind == "f" or (is_smooth and observed.dtype.kind in "iu"):
        return pd.Series(np.linspace(low, high, _POINTS))
    values = observed.drop_duplicates().sort_values()
    return values.iloc[np.unique(np.linspace(0, len(values) - 1, 5 * _POINTS).round().astype(int))]


def partial_residuals(
    predictor: Predictor, curve: Curve, observed: Floats, fitted: Floats
) -> Floats:
    """The curve at its rows plus their residuals; times their ratios, where a mean can only be positive."""
    means = predictor.likelihood.mean(predictor.linear(curve.at_rows))[: len(curve.rows)]
    low, high = predictor.likelihood.limits(predictor.linear(curve.at_rows)[:1], np.full(1, np.inf))
    observed, fitted = observed[curve.rows], fitted[curve.rows]
    return (
        means * observed / fitted if -np.inf < low[0] and high[0] > 1 else means + observed - fitted
    )


def plot_chosen(
    outcome: Outcome, predictor: Predictor, band: Callable[[], Band], x: Any, by: Any, ax: Any
) -> Any:
    encoding, model, nobs = predictor.encoding, predictor.model, predictor.encoding.nobs
    shown = np.sort(np.random.default_rng(0).choice(nobs, min(nobs, _MOST_POINTS), replace=False))
    on = encoding.at(np.isin(np.arange(len(encoding.rows)), np.flatnonzero(encoding.rows)[shown]))
    observed, fitted = predictor.design.response[shown], predictor.means(on)
    title = model.text or (
        model.formula
        if not encoding.dataset.given
        else str(outcome.scores.labels[outcome.scores.winner])
    )
    points = "data" if len(shown) == nobs else f"data ({len(shown):,} of {nobs:,} rows)"
    found = sweep(outcome, predictor, shown, x, by)
    timeline = outcome.timeline
    if (
        timeline
        and not timeline.is_panel
        and x is None
        and by is None
        and (not found or found.variable != timeline.time_name)
    ):
        times = pd.Series(range(len(on.rows))) if timeline.times is None else timeline.times
        times, order = times[on.rows], np.argsort(timeline.chronology.ticks[on.rows], kind="stable")
        reference = band().reference.predictor
        regressors = reference.regressors(reference.encoding.at(on.rows))
        lower, upper = band().about_curve(regressors, fitted, 0.05)
        line = Line(
            "", times.iloc[order], fitted[order], lower[order], upper[order], times, observed
        )
        name = timeline.time_name or ("row" if timeline.times is None else times.name or "time")
        return plot_curves([line], str(name), model.response, title, points, False, ax)
    if found is None:
        return plot_observed_against_fitted(observed, fitted, model.response, title, points, ax)
    lines = []
    for curve in found.curves:
        y = (
            partial_residuals(predictor, curve, observed, fitted)
            if found.holds_others
            else observed[curve.rows]
        )
        means = predictor.likelihood.mean(predictor.linear(curve.regressors))
        lower = upper = np.full(len(means), np.nan)
        if along := regressors_along(outcome, band().reference.predictor, curve):
            lower, upper = band().about_curve(along, means, 0.05)
        lines.append(Line(curve.label, curve.grid, means, lower, upper, curve.x, y))
    points = points.replace("data", "partial residuals") if found.holds_others else points
    return plot_curves(
        lines, str(found.variable), model.response, title, points, found.holds_others, ax
    )
