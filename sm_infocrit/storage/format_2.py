"""The rules of time in formats 1 and 2, which did not store a timeline.

Their lags crossed groups unless `time=` was given, and ignored the index. Their calendars knew only
fixed steps, days, Monday-to-Friday weeks and months. A selection that is read gets the timeline of
those rules, and so keeps its rows and its fit.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..data.dataset import Dataset
from ..data.timeline import (
    INDEX,
    YEAR_CODES,
    Calendar,
    LagOrder,
    Timeline,
    as_times,
    chronology_of,
    dates_of_codes,
    is_dated,
)
from ..data.values import as_column
from ..formulas.timeline import LAG_TIMES, expressions_of, is_count, lag_calls
from ..linalg.glm import Family

_FEWEST_DAYS_BETWEEN_MONTHS = 25
_MOST_STEPS_BETWEEN_NEIGHBOURS = 3


@dataclass(frozen=True)
class OldFamily(Family):
    """A family as formats 1 and 2 fitted it, so that their selections open with the same fit."""

    scales_pinned_rows = False

    @classmethod
    def of(cls, family: Any, *_: Any) -> Any:  # TRANSITION
        made = super().of(family)
        object.__setattr__(made, "fits_as_format_2", True)
        return made

    @cached_property
    def edges(self) -> tuple[float, ...]:
        """They did not search along the edge of a link."""
        return ()

    def exact_curvatures(self, response: Any, means: Any) -> None:
        """They used the expected information throughout."""
        return None


def with_old_timeline(request: Any) -> Any:
    return replace(request, dataset=replace(request.dataset, timeline=_old_timeline(request)))


def read_order(order: dict[str, Any]) -> dict[str | None, LagOrder]:
    """From the columns that stood for `by` and `time` in the calls of lags that had no time."""
    if not order:
        return {}
    unit_names = (order["by"],) if "by" in order else ()
    return {None: LagOrder(unit_names, order["time"])}


def read_clock(unit: str, step: int, origin: int) -> Calendar:
    """From the state of a stored `lags`, whose tick 0 was `origin` units after the epoch."""
    if unit == "number":
        return Calendar(origin, step)
    if unit in YEAR_CODES:
        multiplier, n_parts = YEAR_CODES[unit]
        return Calendar(origin // n_parts * multiplier + origin % n_parts + 1, step, code=unit)
    if unit.startswith("period of "):
        return Calendar(pd.Period(ordinal=origin, freq=unit.removeprefix("period of ")), step)
    if unit == "duration":
        return Calendar(pd.Timedelta(origin), step)
    if unit == "instant":
        return Calendar(pd.Timestamp(origin), step)
    offset = {
        "day": pd.offsets.Day(),
        "business day": pd.offsets.BusinessDay(),
        "month": pd.DateOffset(months=1),
    }[unit]
    return Calendar(pd.Timestamp(0) + origin * offset, step, offset)


def _old_timeline(request: Any) -> Timeline | None:
    dataset = request.dataset
    variables = dataset.variables
    expressions = expressions_of(request.search.models, dataset)
    calls = lag_calls(expressions, variables)
    timed_calls = [call for call in calls if call.times is not None]
    orders = {call.time_code: LagOrder(calendar=_old_calendar(call.times)) for call in timed_calls}

    def timeline_of(times: Any, source: str, name: Any) -> Timeline:
        times = as_times(times, source)
        calendar = _old_calendar(times)
        chronology = chronology_of(times, units, calendar, source)
        return Timeline(chronology, source, times, calendar, name, unit_names, lag_orders=orders)

    if "time" in dataset.roles:
        name = dataset.roles["time"]
        unit_names = _old_unit_names(dataset)
        units = [variables[unit] for unit in unit_names]
        orders[None] = LagOrder(unit_names, name, calendar=_old_calendar(variables[name]))
        return timeline_of(variables[name], "time=", name)

    has_ar1 = request.options.errors == "ar1"
    units, unit_names = next(((c.units, c.unit_names) for c in calls if c.units), ([], ()))
    if has_ar1 and not units and "groups" in dataset.roles:
        units = [dataset.column("groups")]
        unit_names = (dataset.roles["groups"],)
    if timed_calls:
        return timeline_of(timed_calls[0].times, LAG_TIMES, timed_calls[0].time_name)

    is_needed = has_ar1 or any(expression.looks_back() for expression in expressions)
    if is_dated(variables.index):
        timeline = timeline_of(variables.index, INDEX, None)
        if not timeline.has_repeats:
            return timeline
    trend = request.trend()
    if trend is not None and np.ndim(variables[trend]) == 1:
        column = as_column(variables[trend], trend)
        if is_dated(column) or is_count(column, has_ar1):
            timeline = timeline_of(column, str(trend), trend)
            if not timeline.has_repeats:
                return replace(timeline, is_declared=is_needed or is_dated(column))
    if is_needed:
        return Timeline.of_row_order(len(dataset), units, unit_names)
    return None


def _old_unit_names(dataset: Dataset) -> tuple[Any, ...]:
    roles = dataset.roles
    if "groups" in roles:
        return (roles["groups"],)
    if "absorb" in roles and dataset.variables[roles["time"]].dropna().duplicated().any():
        return (roles["absorb"],)
    return ()


def _old_calendar(values: Any) -> Calendar | None:
    """None where there was no regular step."""
    times = as_times(values, "time").dropna().drop_duplicates().sort_values()
    try:
        calendar = Calendar.learn(times, "time")
    except ValueError:
        return None
    if not isinstance(calendar.origin, pd.Timestamp):
        return calendar  # only the rules for dates have changed
    dates = times if is_dated(times) else dates_of_codes(times)
    old = replace(calendar, step=1, offset=_old_offset(pd.DatetimeIndex(dates).tz_localize(None)))
    distances = np.diff(np.unique(old.ticks(times, "time")))
    step = int(np.gcd.reduce(distances)) or 1
    if len(distances) and distances.min() > _MOST_STEPS_BETWEEN_NEIGHBOURS * step:
        return None
    old = replace(old, step=step)
    if np.array_equal(old.ticks(times, "time"), calendar.ticks(times, "time")):
        return calendar  # which also knows on what day of the month the series is dated
    return old


def _old_offset(local: pd.DatetimeIndex) -> Any:
    days = local.to_numpy().astype("M8[D]")
    gaps = np.diff(days).astype(int)
    if (gaps == 0).any():
        return None
    step = np.gcd.reduce(gaps)
    if len(gaps) and gaps.min() >= _FEWEST_DAYS_BETWEEN_MONTHS and local.to_period("M").is_unique:
        moves_through_month = local.day.nunique() > 1 and not local.is_month_end.all()
        if step >= _FEWEST_DAYS_BETWEEN_MONTHS and moves_through_month:
            return pd.offsets.Day()
        return pd.DateOffset(months=1)
    if step == 1 and np.is_busday(days).all() and (gaps == 3).any():
        return pd.offsets.BusinessDay()
    return pd.offsets.Day()
