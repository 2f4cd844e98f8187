"""Times as people store them, counted in steps of the series, so that "one earlier" is defined."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import listing
from ..numerics.arrays import Ints
from .values import as_column

MISSING = np.iinfo(np.int64).min
_TO_PERIODS = "Convert it to periods, as with date.dt.to_period('M'), or to a count 1, 2, 3, ..."
_CODES = {
    "yyyyq": (10, 4),
    "yyyymm": (100, 12),
}  # what the year is multiplied by, and its number of parts
# Each takes the first days of some months to the day on which a monthly series is dated.
_DAYS_OF_MONTH = (pd.offsets.MonthEnd(0), pd.offsets.BMonthEnd(0), pd.offsets.BMonthBegin(0))


def as_times(values: Any, what: str) -> pd.Series:
    """Values that sort in time order. Text is read only where it can mean one thing."""
    column = as_column(values, what)
    if isinstance(column.dtype, pd.CategoricalDtype):
        plain = as_column(column.astype(object), what)
        if plain.dtype == object and column.cat.ordered:
            return column.cat.codes.where(column.notna())
        column = plain
    if column.dtype != object:
        return column
    texts = column.dropna().astype(str).str.strip()
    if texts.str.fullmatch(r"-?\d+").all():
        return as_column(pd.to_numeric(column), what)
    if texts.str.fullmatch(r"\d{4}-?Q[1-4]").all():
        return pd.Series(pd.PeriodIndex(column, freq="Q"), column.index)
    if texts.str.fullmatch(r"\d{4}-\d\d(-\d\d([ T]\d\d:\d\d(:\d\d)?)?)?").all():
        return pd.to_datetime(column, format="ISO8601")
    raise ValueError(
        f"{what} is text, such as {listing(map(repr, texts.unique()[:3]))}, whose order in time is not known. Convert "
        "it with pandas.to_datetime, or make it an ordered categorical."
    )


@dataclass(frozen=True)
class Clock:
    """A series moves by `step` of `unit`, and tick 0 is at `origin` of them."""

    unit: str
    step: int
    origin: int

    @classmethod
    def learn(cls, values: Any, what: str) -> "Clock":
        times = as_times(values, what).dropna().drop_duplicates().sort_values()
        if times.empty:
            raise ValueError(f"{what} is missing in all rows. Check the column.")
        unit = _unit(times, what)
        counts = np.unique(_count(unit, times, what))
        gaps = np.diff(counts)
        step = int(np.gcd.reduce(gaps)) or 1
        if len(gaps) and gaps.min() > 3 * step:
            raise ValueError(
                f"{what} has no regular step, so one step back is not defined. {_TO_PERIODS}"
            )
        return cls(unit, step, int(counts[0]))

    def ticks(self, values: Any, what: str) -> Ints:
        """Whole steps from the origin; `MISSING` where the time is."""
        times = as_times(values, what)
        known, ticks = times.notna().to_numpy(), np.full(len(times), MISSING)
        if known.any():
            ticks[known], rest = np.divmod(
                _count(self.unit, times[known], what) - self.origin, self.step
            )
            if rest.any():
                raise ValueError(
                    f"{what} has {times[known].iloc[rest.argmax()]}, which is between the steps of the series fitted. "
                    "Use times at the same frequency."
                )
        return ticks

    def times(self, ticks: Ints, values: Any) -> pd.Series:
        """The times of some ticks, in the type of the `values` that the clock was learnt on."""
        known, counts = as_times(values, "time").dropna(), ticks * self.step + self.origin
        last = known.max()
        if self.unit in _CODES:
            shift, parts = _CODES[self.unit]
            return pd.Series(counts // parts * shift + counts % parts + 1)
        if self.unit == "number":
            return pd.Series(counts).astype(known.dtype)
        if self.unit.startswith("period"):
            return pd.Series(pd.arrays.PeriodArray(counts, known.dtype))
        if self.unit == "duration":
            return pd.Series(counts.astype("m8[ns]"))
        if self.unit == "instant":
            return pd.Series(last + pd.to_timedelta(counts - last.value))
        if isinstance(last, pd.Timestamp):
            wall = last.tz_localize(None)
            return (self._days(counts, known) + (wall - wall.normalize())).dt.tz_localize(last.tz)
        return self._days(counts, _dates_of_codes(known)).dt.strftime("%Y%m%d").astype(int)

    def _days(self, counts: Ints, known: pd.Series) -> pd.Series:
        if self.unit != "month":
            days = (
                np.busday_offset(np.datetime64("1970-01-01"), counts)
                if self.unit == "business day"
                else counts.astype("M8[D]")
            )
            return pd.Series(days.astype("M8[s]"))
        days, starts = _wall(known).normalize(), pd.Series(counts.astype("M8[M]").astype("M8[s]"))
        for offset in _DAYS_OF_MONTH if days.day.nunique() > 1 or days.day[0] > 27 else ():
            if (days - pd.to_timedelta(days.day - 1, "D") + offset == days).all():
                return starts + offset
        return starts + pd.to_timedelta(
            np.minimum(days.max().day, starts.dt.days_in_month) - 1, "D"
        )


def _unit(times: pd.Series, what: str) -> str:
    """`times` are distinct and sorted."""
    if isinstance(times.dtype, pd.PeriodDtype):
        return f"period of {times.array.freqstr}"
    if times.dtype.kind == "m":
        return "duration"
    if times.dtype.kind != "M":
        code = _calendar_code(_integers(times, what), what)
        if code != "yyyymmdd":
            return code
        times = _dates_of_codes(times)
    wall = _wall(times)
    days, months = wall.to_numpy().astype("M8[D]"), wall.to_numpy().astype("M8[M]")
    gaps = np.diff(days).astype(int)
    if (gaps == 0).any():
        return "instant"
    step = np.gcd.reduce(gaps)
    if len(np.unique(months)) == len(months) and len(gaps) and gaps.min() > 24:
        is_counted_in_days = step > 24 and wall.day.nunique() > 1 and not wall.is_month_end.all()
        return "day" if is_counted_in_days else "month"
    return "business day" if step == 1 and np.is_busday(days).all() and (gaps == 3).any() else "day"


def _calendar_code(numbers: Ints, what: str) -> str:
    """Integers such as 200112 jump at the new year; a plain count would pass through impossible months."""
    for digits in (1, 2, 3, 4):
        years, parts = np.divmod(numbers, 10**digits)
        if years[0] < 1000 or years[-1] > 2999 or parts.min() < 1:
            continue
        if digits == 4 and _dates_of_codes(pd.Series(numbers)).notna().all():
            return "yyyymmdd"
        if years[0] == years[-1] or len(np.unique(np.diff(numbers))) == 1:
            continue
        if digits == 1 and parts.max() == 4:
            return "yyyyq"
        if digits == 2 and parts.max() == 12:
            return "yyyymm"
        if parts.max() <= (3, 53, 366, 0)[digits - 1]:
            raise ValueError(
                f"{what} looks like a year followed by a month, quarter, week or day, as in {numbers[-1]}, and it is "
                f"not clear which. {_TO_PERIODS}"
            )
    return "number"


def _count(unit: str, times: pd.Series, what: str) -> Ints:
    """`times`, none missing, in whole units."""
    if unit == "number":
        return _integers(times, what)
    if unit in _CODES:
        years, part = np.divmod(_integers(times, what), _CODES[unit][0])
        return years * _CODES[unit][1] + part - 1
    if unit.startswith("period") and unit == f"period of {getattr(times.array, 'freqstr', None)}":
        return times.array.asi8
    if (unit, times.dtype.kind) in (("duration", "m"), ("instant", "M")):
        return times.array.as_unit("ns").asi8
    if unit in ("day", "business day", "month") and times.dtype.kind in "ifM":
        wall = _wall(times if times.dtype.kind == "M" else _dates_of_codes(times))
        days = wall.to_numpy().astype("M8[M]" if unit == "month" else "M8[D]")
        if not wall.hasnans:
            return (
                np.busday_count("1970-01-01", days)
                if unit == "business day"
                else days.astype(np.int64)
            )
    raise ValueError(
        f"{what} was counted by the {unit} at the fit, but now has type {times.dtype}. Convert it."
    )


def _integers(times: pd.Series, what: str) -> Ints:
    if times.dtype.kind == "i" or (times.dtype.kind == "f" and (times % 1 == 0).all()):
        return times.to_numpy(np.int64)
    raise ValueError(
        f"{what} must be dates, integers or periods, so that one step back is defined; it has values such as "
        f"{times.iloc[len(times) // 2]}. {_TO_PERIODS}"
    )


def _dates_of_codes(numbers: pd.Series) -> pd.Series:
    return pd.to_datetime(numbers.astype(np.int64).astype(str), format="%Y%m%d", errors="coerce")


def _wall(dates: pd.Series) -> pd.DatetimeIndex:
    """Local times, in which days keep their length when the clocks change."""
    return pd.DatetimeIndex(dates).tz_localize(None)
