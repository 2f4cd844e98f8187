"""The order of the rows in time, from wherever it is known."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..data.clock import MISSING, Clock, as_times
from ..data.values import as_column, joint_codes
from ..numerics.arrays import Ints
from ..numerics.chronology import Chronology
from .code import read_code
from .encoding import Encoding
from .factor import Given
from .syntax import Model

_LAG_TIMES = "the time of lags"


@dataclass(frozen=True)
class Timeline:
    chronology: Chronology  # of all rows
    source: str  # as a sentence names it
    times: pd.Series | None = None  # None: the order of the rows
    clock: Clock | None = None  # None: the times have no regular step, and the ticks only rank them
    time_name: Any = None  # of the column that holds the times, if one does
    unit_names: tuple[Any, ...] = ()
    lags_by_row: bool = False  # the formula takes earlier values without knowing these times
    is_declared: bool = (
        True  # False if only evenly spaced integers suggest that the rows are in time
    )

    @property
    def is_dated_series(self) -> bool:
        """Whether the rows themselves, and not only a formula's lags, say that they are one series in time."""
        is_dated = self.clock is not None and self.source != _LAG_TIMES
        return is_dated and not self.is_panel and self.chronology.repeated() is None

    @property
    def is_panel(self) -> bool:
        return bool(self.chronology.units.max() > 0)

    def refuse_disorder(self) -> None:
        if self.lags_by_row and any(
            (earlier > later).any() for later, earlier, _ in self.chronology.pairs(1)
        ):
            raise ValueError(
                f"The formula takes earlier values by the order of the rows, but {self.source} is not in rising order. "
                "Sort the rows, or pass time= and write lags."
            )

    def require_steps(self, needer: str) -> None:
        if self.times is not None and self.clock is None:
            Clock.learn(self.times, f"{needer} needs steps in time, but {self.source}")
        if (row := self.chronology.repeated()) is not None:
            raise ValueError(
                f"{needer} needs one row for each time, but {self.source} repeats "
                f"{row if self.times is None else self.times.iloc[row]}. For a panel, name its unit with groups=."
            )


def find_timeline(
    encoding: Encoding, trend: Any = None, is_needed: bool = False
) -> Timeline | None:
    """From `time=`, else the formula's lags, an index of dates, or `trend`: the variable whose degree is chosen.

    The order of the rows serves last, if the formula takes earlier values by it or a timeline `is_needed`.
    """
    variables = encoding.dataset.variables
    if order := encoding.dataset.order():
        units = [variables[order["by"]]] if "by" in order else []
        return timeline_of(
            variables[order["time"]], units, "time=", order["time"], (order["by"],) if units else ()
        )
    lagged = list(_lag_arguments(encoding))
    by, unit_names = next(((by, names) for _, _, by, names in lagged if by), ([], ()))
    if is_needed and not by and (name := encoding.dataset.roles.get("groups")) is not None:
        by, unit_names = [variables[name]], (name,)
    for times, name, *_ in lagged:
        if times is not None:
            return timeline_of(times, by, _LAG_TIMES, name, unit_names)
    looks_back = any(
        not isinstance(s, Given) and s.expression.looks_back() for s in encoding.sources.values()
    )
    for times, source, name in _implicit_times(encoding, trend, is_needed):
        timeline = timeline_of(times, by, source, name, unit_names)
        if timeline.chronology.repeated() is None:
            is_count = name is not None and times.dtype.kind in "if"
            is_declared = looks_back or is_needed or not is_count
            return replace(timeline, lags_by_row=looks_back, is_declared=is_declared)
    if not looks_back and not is_needed:
        return None
    in_row_order = Chronology.of_row_order(
        joint_codes([pd.factorize(key)[0] for key in by], len(variables))
    )
    return Timeline(in_row_order, "the order of the rows", unit_names=unit_names)


def timeline_of(
    times: Any, by: list[Any], source: str, name: Any = None, unit_names: tuple[Any, ...] = ()
) -> Timeline:
    times, clock = as_times(times, source), None
    units: Ints = joint_codes([pd.factorize(key)[0] for key in by], len(times))
    with suppress(ValueError):
        clock = Clock.learn(times, source)
    ticks = (
        clock.ticks(times, source)
        if clock
        else np.where(times.isna(), MISSING, pd.factorize(times, sort=True)[0])
    )
    return Timeline(
        Chronology(np.where(ticks == MISSING, -1, units), ticks),
        source,
        times,
        clock,
        name,
        unit_names,
    )


def _lag_arguments(encoding: Encoding) -> Iterator[tuple[Any, Any, list[Any], tuple[Any, ...]]]:
    """For each term that reads earlier rows: its times, their column, its units and their columns."""
    variables = encoding.dataset.variables
    for source in encoding.sources.values():
        expression = source.expression
        for call in [] if isinstance(source, Given) else expression.ordered_calls():
            basis, evaluation = expression.basis_of(call), expression.evaluation(variables)
            assert basis
            nodes = basis.bind(call.args, {str(item.arg): item.value for item in call.keywords})
            keys = getattr(nodes["by"], "elts", [nodes["by"]]) if "by" in nodes else []
            by = [
                as_column(value, "by")
                for key in keys
                if (value := evaluation.value(key)) is not None
            ]
            times = evaluation.value(nodes["time"]) if "time" in nodes else None
            yield (
                times,
                _column_of(nodes.get("time")),
                by,
                tuple(filter(None, map(_column_of, keys))),
            )


def _column_of(node: Any) -> Any:
    is_quoted = getattr(getattr(node, "func", None), "id", None) == "Q"
    return getattr(node.args[0], "value", None) if is_quoted else getattr(node, "id", None)


def _implicit_times(
    encoding: Encoding, trend: Any, may_have_gaps: bool
) -> Iterator[tuple[pd.Series, str, Any]]:
    variables = encoding.dataset.variables
    if isinstance(variables.index, pd.DatetimeIndex | pd.PeriodIndex):
        yield variables.index.to_series(), "the index", None
    if trend is not None and np.ndim(variables[trend]) == 1:
        column = as_column(variables[trend], trend)
        if (
            column.dtype.kind == "M"
            or isinstance(column.dtype, pd.PeriodDtype)
            or _is_count(column, may_have_gaps)
        ):
            yield column, str(trend), trend


def _is_count(column: pd.Series, may_have_gaps: bool) -> bool:
    """Distinct integers that are evenly spaced, or mostly so."""
    if column.dtype.kind not in "if" or (np.asarray(column.array[:8], dtype=float) % 1 > 0).any():
        return False
    values = np.sort(column.dropna().to_numpy())
    steps = np.diff(values)
    if len(steps) < 2 or not steps.min() > 0 or (values % 1).any() or (steps % steps.min()).any():
        return False
    return bool(np.mean(steps == steps.min()) >= (2 / 3 if may_have_gaps else 1))


def row_variables(encoding: Encoding, code: str) -> list[Any]:
    """The names in a factor's code that hold one value a row."""
    variables = encoding.dataset.variables
    return (
        []
        if code in encoding.dataset.given
        else list(filter(variables.has_rows, read_code(code).variables))
    )


def lagged_response(encoding: Encoding, model: Model) -> list[Any]:
    """The variables of the response whose earlier values stand among the encoding's factors."""
    if encoding.dataset.given:  # the codes are the names of a fit's terms
        words = [set(re.split(r"\W+", code)) for code in encoding.sources]
        lagged = {
            word
            for own in words
            if own & {"lags", "shift", "diff", "pct_change", "rolling"}
            for word in own
        }
        return [
            name
            for name in re.findall(r"(?<![\w.])\w+(?![\w.(])", model.response)
            if name in lagged
        ]
    looking = (code for code, source in encoding.sources.items() if source.expression.looks_back())
    lagged = {name for code in looking for name in row_variables(encoding, code)}
    return [
        name for code in model.responses for name in row_variables(encoding, code) if name in lagged
    ]
