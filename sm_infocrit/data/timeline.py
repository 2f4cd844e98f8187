"""Where the rows stand in time. Lags, errors, folds and forecasts all read one `Timeline`.

Its `Calendar` counts times in steps of the series, so that "one step earlier" is defined. The
steps of dates are pandas' offsets.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from pandas import offsets

from ..arguments import listing
from ..linalg.arrays import Ints
from ..linalg.chronology import Chronology
from .values import as_column, joint_codes

MISSING = np.iinfo(np.int64).min
INDEX = "the index"
ROW_ORDER = "the order of the rows"

_TO_PERIODS = "Convert it to periods, as with date.dt.to_period('M'), or to a count 1, 2, 3, ..."
# For each code: what the year is multiplied by, and the number of parts that a year has.
YEAR_CODES = {"yyyyq": (10, 4), "yyyymm": (100, 12)}
# Times that are never this few steps apart share their step by chance.
_MOST_STEPS_BETWEEN_NEIGHBOURS = 3
# The first trading days of two months can be this close.
_FEWEST_DAYS_BETWEEN_MONTHS = 25
# A weekday or an hour is closed, and not merely missing, if it is absent this many times.
_FEWEST_CLOSURES = 3
# Above a half, since a weekly series that holidays move by a day is not one of two days a week.
_LEAST_SHARE_OF_OPEN_DAYS = 0.6
# Enough for two days of opening hours.
_STEPS_TO_MEASURE_SEASON = 48
_BY_THE_CLOCK = offsets.Micro()  # counts local time, so that a step keeps its hour in summer


@dataclass(frozen=True)
class Calendar:
    """Tick 0 is at `origin`, and each tick is `step` units after the last.

    The unit is that of `origin` itself (one, a period or a nanosecond), or for dates an `offset`.
    """

    origin: Any
    step: int = 1
    offset: Any = None
    code: str | None = None  # such as "yyyymm", if integers stand for the times

    @classmethod
    def learn(cls, values: Any, what: str) -> "Calendar":
        """Of the calendars that hold all the times, the one that leaves the fewest gaps."""
        times = as_times(values, what).dropna().drop_duplicates().sort_values()
        if times.empty:
            raise ValueError(f"{what} is missing in all rows. Check the column.")
        has_hours = times.dtype.kind == "M" and times.dt.time.nunique() > 1
        fewest_steps = np.inf
        best = None
        for calendar in _possible_calendars(times, getattr(values, "freq", None), what):
            counts = calendar._count(times, what)
            if (counts == MISSING).any():
                continue
            distances = np.diff(counts)
            if not distances.all():
                continue
            step = int(np.gcd.reduce(distances)) or 1
            if len(distances) and distances.min() > _MOST_STEPS_BETWEEN_NEIGHBOURS * step:
                continue
            if has_hours and len(distances) and np.median(distances) > step:
                continue  # at most a coincidence, since most times would lack the one before
            n_steps = distances.sum() // step
            if n_steps < fewest_steps:
                fewest_steps = n_steps
                best = replace(calendar, step=step)
            if n_steps == len(distances):
                break
        if best is None:
            raise ValueError(
                f"{what} has no regular step, so one step back is not defined. {_TO_PERIODS}"
            )
        return best

    def ticks(self, values: Any, what: str) -> Ints:
        """Whole steps from the origin; `MISSING` where the time is."""
        times = as_times(values, what)
        is_known = times.notna().to_numpy()
        ticks = np.full(len(times), MISSING)
        if not is_known.any():
            return ticks
        counts = self._count(times[is_known], what)
        is_between = (counts == MISSING) | (counts % self.step != 0)
        if is_between.any():
            raise ValueError(
                f"{what} has {times[is_known].iloc[is_between.argmax()]}, which is between the "
                "steps of the series fitted. Use times at the same frequency."
            )
        ticks[is_known] = counts // self.step
        return ticks

    def times(self, ticks: Ints) -> pd.Series:
        """The times of some ticks, of the kind that the calendar was learnt on."""
        counts = ticks * self.step
        if self.code in YEAR_CODES:
            multiplier, n_parts = YEAR_CODES[self.code]
            years, parts = np.divmod(_count_parts(self.origin, self.code) + counts, n_parts)
            return pd.Series(years * multiplier + parts + 1)
        if isinstance(self.origin, pd.Period):
            dtype = pd.PeriodDtype(self.origin.freq)
            return pd.Series(pd.arrays.PeriodArray(self.origin.ordinal + counts, dtype=dtype))
        if not isinstance(self.origin, pd.Timestamp | pd.Timedelta):
            return pd.Series(self.origin + counts)
        if self.offset is None:
            return pd.Series(self.origin + pd.to_timedelta(counts, unit="ns"))
        dates = self._dates(counts)
        if self.code:
            return pd.Series(dates.strftime("%Y%m%d").astype(np.int64))
        return pd.Series(dates)

    @property
    def season(self) -> int | None:
        """The steps in a day, else in a week, else in a year: the first to hold several."""
        if self.code in YEAR_CODES:
            return _whole_season(YEAR_CODES[self.code][1] / self.step)
        if not isinstance(self.origin, pd.Timestamp | pd.Period):
            return None
        if (self._starts(3).diff().dropna() >= pd.Timedelta(days=360)).all():
            return None
        local = self._starts(_STEPS_TO_MEASURE_SEASON)
        step = (local.iloc[-1] - local.iloc[0]) / (len(local) - 1)
        if self.offset in (None, _BY_THE_CLOCK) and step < pd.Timedelta(days=1):
            return _whole_season(pd.Timedelta(days=1) / step)
        for cycle in ("D", "W"):
            most = local.dt.to_period(cycle).value_counts().max()
            if most > 1:
                return int(most)
        return _whole_season(pd.Timedelta(days=365.25) / step)

    def _starts(self, n_steps: int) -> pd.Series:
        """The local dates at which the first steps begin."""
        times = replace(self, code=None).times(np.arange(n_steps))
        if isinstance(self.origin, pd.Period):
            return times.dt.start_time
        return times.dt.tz_localize(None)

    def _count(self, times: pd.Series, what: str) -> Ints:
        """The units from the origin to each of `times`; `MISSING` for a date off the offset."""
        origin = self.origin
        is_number = times.dtype.kind in "if"
        if isinstance(origin, pd.Period):
            if times.dtype == pd.PeriodDtype(origin.freq):
                return times.array.asi8 - origin.ordinal
        elif isinstance(origin, pd.Timedelta):
            if times.dtype.kind == "m":
                return times.array.as_unit("ns").asi8 - origin.value
        elif isinstance(origin, pd.Timestamp):
            if is_number:
                times = dates_of_codes(times)
            if times.dtype.kind == "M" and not times.hasnans:
                return self._count_dates(pd.DatetimeIndex(times))
        elif self.code and is_number:
            counts = _count_parts(_integers(times, what), self.code)
            return counts - _count_parts(origin, self.code)
        elif is_number:
            return _integers(times, what) - int(origin)
        raise ValueError(
            f"{what} held times such as {origin} at the fit, but now has type {times.dtype}. "
            "Convert it."
        )

    def _count_dates(self, dates: pd.DatetimeIndex) -> Ints:
        if self.offset is None:
            return dates.as_unit("ns").asi8 - self.origin.value
        if dates.tz is not None and self.origin.tz is not None:
            dates = dates.tz_convert(self.origin.tz)
        # In local time, days keep their length when the clocks change.
        local = dates.tz_localize(None)
        origin = self.origin.tz_localize(None)
        if self.offset == _BY_THE_CLOCK:
            return np.asarray((local - origin) // pd.Timedelta(_BY_THE_CLOCK), np.int64)
        if type(self.offset) is pd.DateOffset:  # months, on whatever day
            return np.asarray(
                12 * (local.year - origin.year) + local.month - origin.month, np.int64
            )
        if not isinstance(self.offset, offsets.BusinessHour):
            local = local.normalize()
            origin = origin.normalize()
        grid = _grid(self.offset, min(origin, local.min()), max(origin, local.max()).year)
        positions = grid.get_indexer(local.as_unit("us"))
        start = grid.get_indexer([origin])[0]
        return np.where((positions < 0) | (start < 0), MISSING, positions - start)

    def _dates(self, counts: Ints) -> pd.DatetimeIndex:
        origin = self.origin.tz_localize(None)
        distinct, positions = np.unique(counts, return_inverse=True)
        local = pd.DatetimeIndex([origin + int(count) * self.offset for count in distinct])
        # Where the clocks change at midnight, a day starts at 1:00 or has two midnights.
        is_summer_time = np.ones(len(local), dtype=bool)
        dates = local.tz_localize(self.origin.tz, is_summer_time, nonexistent="shift_forward")
        return dates[positions]


@dataclass(frozen=True)
class LagOrder:
    """What stands for the `by` and `time` that a call of `lags` leaves out."""

    unit_names: tuple[Any, ...] = ()
    time_name: Any = None
    uses_index: bool = False
    calendar: Calendar | None = None


@dataclass(frozen=True)
class Timeline:
    """The unit and the time of every row of a dataset."""

    chronology: Chronology
    source: str  # as a sentence names it
    times: pd.Series | None = None  # None: the order of the rows
    calendar: Calendar | None = None  # None: there is no regular step, and ticks only rank times
    time_name: Any = None  # of the column that holds the times, if one does
    unit_names: tuple[Any, ...] = ()
    is_declared: bool = True  # False if only evenly spaced integers suggest that rows are in time
    # By the code of a call's own time= argument, or None for the calls that have none.
    lag_orders: dict[str | None, LagOrder] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        times: Any,
        units: Sequence[Any],
        source: str,
        time_name: Any = None,
        unit_names: tuple[Any, ...] = (),
    ) -> "Timeline":
        """`units` holds the columns that together say whose each row is."""
        calendar = None
        with suppress(ValueError):  # it is raised again by whatever needs steps
            calendar = Calendar.learn(times, source)
        times = as_times(times, source)
        chronology = chronology_of(times, units, calendar, source)
        return cls(chronology, source, times, calendar, time_name, unit_names)

    @classmethod
    def of_row_order(
        cls, n_rows: int, units: Sequence[Any], unit_names: tuple[Any, ...]
    ) -> "Timeline":
        chronology = Chronology.of_row_order(unit_codes(units, n_rows))
        return cls(chronology, ROW_ORDER, unit_names=unit_names)

    @property
    def is_panel(self) -> bool:
        return bool(self.chronology.units.max(initial=0) > 0)

    @property
    def label(self) -> str:
        """What an axis calls its times."""
        return str(self.time_name or getattr(self.times, "name", None) or "time")

    @property
    def season(self) -> int | None:
        """The steps in the calendar's natural cycle, such as 12 for months; None if it has none."""
        return None if self.calendar is None else self.calendar.season

    @property
    def has_repeats(self) -> bool:
        return self.chronology.repeated() is not None

    @property
    def has_gaps(self) -> bool:
        return bool((self._neighbours()[2] > 1).any())

    @property
    def is_in_row_order(self) -> bool:
        later, earlier, _ = self._neighbours()
        return bool((earlier < later).all())

    def _neighbours(self) -> tuple[Ints, Ints, Ints]:
        """Each row that has an earlier one in its unit, that row, and the steps between them."""
        none = np.zeros(0, dtype=np.int64)
        return next(self.chronology.pairs(np.inf), (none, none, none))

    def require_steps(self, needer: str) -> None:
        if self.times is None:
            return
        if self.calendar is None:
            Calendar.learn(self.times, f"{needer} needs steps in time, but {self.source}")
        row = self.chronology.repeated()
        if row is not None:
            raise ValueError(
                f"{needer} needs one row for each time, but {self.source} has repeated values, "
                f"such as {self.times.iloc[row]}. For a panel, name its unit with groups=."
            )


def _whole_season(n_steps: float) -> int | None:
    return None if round(n_steps) < 2 else round(n_steps)


def unit_codes(units: Sequence[Any], n_rows: int) -> Ints:
    return joint_codes([pd.factorize(column)[0] for column in units], n_rows)


def chronology_of(
    times: pd.Series, units: Sequence[Any], calendar: Calendar | None, what: str
) -> Chronology:
    """Each row's unit and tick. Without a calendar, the ticks only rank the times."""
    if calendar is None:
        ticks = np.where(times.isna(), MISSING, pd.factorize(times, sort=True)[0])
    else:
        ticks = calendar.ticks(times, what)
    return Chronology(np.where(ticks == MISSING, -1, unit_codes(units, len(times))), ticks)


def is_dated(values: Any) -> bool:
    """Whether a column or an index holds dates or periods."""
    return values.dtype.kind == "M" or isinstance(values.dtype, pd.PeriodDtype)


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
        f"{what} is text, such as {listing(map(repr, texts.unique()[:3]))}, whose order in time "
        "is not known. Convert it with pandas.to_datetime, or make it an ordered categorical."
    )


def calendar_code(numbers: Ints, what: str) -> str | None:
    """The code that some distinct, sorted integers are in, such as "yyyymm" for 200112.

    Codes jump at the new year, where a plain count would pass through impossible months.
    """
    # By the digits after the year: the most that some other part of a year could reach.
    most_parts = {1: 3, 2: 53, 3: 366, 4: 0}
    for digits, most in most_parts.items():
        years, parts = np.divmod(numbers, 10**digits)
        if years[0] < 1000 or years[-1] > 2999 or parts.min() < 1:
            continue
        if digits == 4 and dates_of_codes(pd.Series(numbers)).notna().all():
            return "yyyymmdd"
        if years[0] == years[-1] or len(np.unique(np.diff(numbers))) == 1:
            continue
        for code, (multiplier, n_parts) in YEAR_CODES.items():
            if multiplier == 10**digits and parts.max() == n_parts:
                return code
        if parts.max() <= most:
            raise ValueError(
                f"{what} looks like a year followed by a month, quarter, week or day, as in "
                f"{numbers[-1]}, and it is not clear which. {_TO_PERIODS}"
            )
    return None


def dates_of_codes(numbers: pd.Series) -> pd.Series:
    return pd.to_datetime(numbers.astype(np.int64).astype(str), format="%Y%m%d", errors="coerce")


def _count_parts(numbers: Any, code: str) -> Any:
    """The quarters or months since the year 0."""
    multiplier, n_parts = YEAR_CODES[code]
    years, parts = np.divmod(np.asarray(numbers, dtype=np.int64), multiplier)
    return years * n_parts + parts - 1


def _integers(times: pd.Series, what: str) -> Ints:
    if times.dtype.kind == "i" or (times.dtype.kind == "f" and (times % 1 == 0).all()):
        return times.to_numpy(np.int64)
    example = times.iloc[len(times) // 2]
    remedy = _TO_PERIODS
    if times.dtype.kind == "f":
        example = times[times % 1 != 0].iloc[0]
        remedy = "For decimal years, count the periods: (12 * time).round() for months."
    raise ValueError(
        f"{what} must be dates, integers or periods, so that one step back is defined; it has "
        f"values such as {example}. {remedy}"
    )


def _possible_calendars(times: pd.Series, freq: Any, what: str) -> Iterator[Calendar]:
    """The calendars that distinct, sorted times may follow, the likeliest first."""
    if isinstance(times.dtype, pd.PeriodDtype) or times.dtype.kind == "m":
        yield Calendar(times.iloc[0])
        return
    code = None
    if times.dtype.kind != "M":
        code = calendar_code(_integers(times, what), what)
        if code != "yyyymmdd":
            yield Calendar(times.iloc[0], code=code)
            return
        times = dates_of_codes(times)
    dates = pd.DatetimeIndex(times)
    local = dates.tz_localize(None)
    if freq is not None and freq.n > 0 and not _is_fixed_length(freq):
        yield Calendar(dates[0], offset=freq)
    days = local.normalize()
    hours = pd.Series(local - days)
    if hours.nunique() > 1:  # a plain step comes before any calendar that is guessed
        yield Calendar(dates[0])
        yield Calendar(dates[0], offset=_BY_THE_CLOCK)
    if not days.is_unique:
        for offset in _offsets_of_hours(local):
            yield Calendar(dates[0], offset=offset)
        return
    # Future dates take the origin's time of day, so it must be the usual one.
    origin = dates[(hours == hours.mode()[0]).argmax()]
    for offset in _offsets_of_days(days):
        if offset.is_on_offset(days[0]) and offset.is_on_offset(days[-1]):
            yield Calendar(origin, offset=offset, code=code)


def _is_fixed_length(offset: Any) -> bool:
    """Whether its steps need no anchor in the calendar, and so are found from the dates alone."""
    return isinstance(offset, offsets.Tick | offsets.Day) or type(offset) is pd.DateOffset


def _offsets_of_days(days: pd.DatetimeIndex) -> Iterator[Any]:
    """The offsets that some days could follow. `pandas.infer_freq` finds none across a gap."""
    shortest = np.diff(days.to_numpy().astype("M8[D]")).astype(np.int64).min(initial=366)
    is_monthly = len(days) > 1 and shortest >= _FEWEST_DAYS_BETWEEN_MONTHS
    if is_monthly:
        yield offsets.MonthBegin()
        yield offsets.MonthEnd()
        yield offsets.BusinessMonthBegin()
        yield offsets.BusinessMonthEnd()
        yield offsets.WeekOfMonth(week=min((days[0].day - 1) // 7, 3), weekday=days[0].weekday())
        yield offsets.LastWeekOfMonth(weekday=days[0].weekday())
        yield pd.DateOffset(months=1, day=int(np.bincount(days.day).argmax()))
    yield offsets.Day()
    if is_monthly:
        return
    yield offsets.BusinessDay()
    if (days[-1] - days[0]).days >= 7 * _FEWEST_CLOSURES:
        weekmask = _weekdays_seen(days)
        n_open = np.busday_count(days[0].date(), days[-1].date(), weekmask)
        if len(days) >= _LEAST_SHARE_OF_OPEN_DAYS * n_open:
            yield offsets.CustomBusinessDay(weekmask=weekmask)
    if shortest > 7:
        yield offsets.SemiMonthBegin(day_of_month=int(np.clip(days.day.max(), 2, 27)))
        yield offsets.SemiMonthEnd(day_of_month=int(min(days.day.min(), 27)))


def _offsets_of_hours(local: pd.DatetimeIndex) -> Iterator[Any]:
    """The opening hours of an hourly series, if it has any."""
    days = local.normalize()
    hour = pd.Timedelta(hours=1)
    is_hourly = not ((local - local[0]) % hour).asi8.any()
    if not is_hourly or days.nunique() <= _FEWEST_CLOSURES:
        return
    opening = (local - days).min()
    closing = (local - days).max() + hour
    if closing - opening < pd.Timedelta(days=1):
        yield offsets.CustomBusinessHour(
            start=(days[0] + opening).time(),
            end=(days[0] + closing).time(),
            weekmask=_weekdays_seen(days),
        )


def _weekdays_seen(days: pd.DatetimeIndex) -> str:
    """As a mask from Monday to Sunday, such as "1111001"."""
    seen = set(days.day_of_week.unique())
    return "".join(str(int(weekday in seen)) for weekday in range(7))


@lru_cache(maxsize=64)  # pandas steps through most offsets one date at a time
def _grid(offset: Any, start: pd.Timestamp, last_year: int) -> pd.DatetimeIndex:
    """The dates of an offset from `start` to the end of a year."""
    end = pd.Timestamp(last_year, 12, 31, 23, 59, 59)
    if isinstance(offset, offsets.BusinessDay):
        days = pd.date_range(start, end, unit="us")
        week = offset.calendar or np.busdaycalendar()
        return days[np.is_busday(days.to_numpy().astype("M8[D]"), busdaycal=week)][:: offset.n]
    return pd.date_range(start, end, freq=offset, unit="us")
