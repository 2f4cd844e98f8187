"""`lags`: earlier values of a variable."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ...arguments import whole_number
from ...data.timeline import Calendar, chronology_of, unit_codes
from ...data.values import as_column, as_numbers
from ...linalg.arrays import Bools, Floats
from ...linalg.chronology import Chronology
from .basis import Basis, stands_for

MAX_ORDER = 1000
_TIME = "The time of lags"


@dataclass(frozen=True)
class Lags(Basis):
    distances: tuple[int, ...]
    start: int
    calendar: Calendar | None  # None: by row order

    name = "lags"
    size = "order"
    nests = True
    reads_earlier_rows = True
    row_arguments = ("x", "by", "time")

    @classmethod
    def learn(cls, arguments: dict[str, Any], rows: Bools | None) -> "Lags":
        start = whole_number(arguments.get("start", 1), "start of lags", 0, MAX_ORDER)
        calendar = arguments.get("calendar")  # a selection gives that of its timeline
        time = arguments.get("time")
        if time is not None and calendar is None:
            _companion(time, arguments["x"], "time")
            calendar = Calendar.learn(time, _TIME)
        return cls(_distances(arguments["order"], start), start, calendar)

    @classmethod
    def cover(cls, sizes: Sequence[Any]) -> Any:
        orders = [_checked(size) for size in sizes]
        if all(isinstance(order, int) for order in orders):
            return max(orders)
        return _Cover(orders)

    def positions(self, size: Any, code: str) -> Sequence[int]:
        positions = {lag: j for j, lag in enumerate(self.distances)}
        return [positions[lag] for lag in _distances(size, self.start)]

    def part(self, size: Any) -> "Lags":
        return replace(self, distances=_distances(size, self.start))

    @property
    def width(self) -> int:
        return len(self.distances)

    @property
    def reach(self) -> int:
        return max(self.distances, default=0)

    def inputs(self, arguments: dict[str, Any]) -> Floats:
        values = as_numbers(arguments["x"], "The x of lags")
        chronology = self.chronology(arguments)
        # The column of each distance. A spare last column takes those not asked for.
        positions = np.full(self.reach + 1, -1)
        positions[list(self.distances)] = range(self.width)
        lagged = np.full((len(values), self.width + 1), np.nan, order="F")
        lagged[:, positions[0]] = values
        for later, earlier, distances in chronology.pairs(self.reach):
            lagged[later, positions[distances]] = values[earlier]
        return lagged[:, :-1]

    def columns(self, inputs: Floats) -> Floats:
        return inputs.T

    def chronology(self, arguments: dict[str, Any]) -> Chronology:
        x = arguments["x"]
        by = arguments.get("by")
        if by is None:
            by = []
        elif not (isinstance(by, list | tuple) and len(by) > 0 and np.ndim(by[0]) == 1):
            by = [by]
        units = [_companion(column, x, "by") for column in by]
        if self.calendar is None:
            return Chronology.of_row_order(unit_codes(units, len(as_column(x, "The x of lags"))))
        times = _companion(arguments["time"], x, "time")
        chronology = chronology_of(times, units, self.calendar, _TIME)
        row = chronology.repeated()
        if row is not None:
            remedy = "Keep" if units else "Name the panel's unit with by=, or keep"
            raise ValueError(
                f"{_TIME} has repeated values, such as {times.iloc[row]}, so the earlier row is "
                f"ambiguous. {remedy} one row for each unit and time."
            )
        return chronology


class _Cover(list[Any]):
    """Several orders, of which some are lists."""


def _checked(order: Any) -> int | tuple[int, ...]:
    if isinstance(order, str) or not isinstance(order, Iterable):
        return whole_number(order, "The order of lags", 0, MAX_ORDER)
    return tuple(dict.fromkeys(whole_number(lag, "Each lag", 0, MAX_ORDER) for lag in order))


def _distances(order: Any, start: int) -> tuple[int, ...]:
    if isinstance(order, _Cover):
        return tuple(sorted({lag for part in order for lag in _distances(part, start)}))
    checked = _checked(order)
    return tuple(range(start, start + checked)) if isinstance(checked, int) else checked


def _companion(values: Any, x: Any, name: str) -> pd.Series:
    """The argument `by` or `time` as a column that matches x row for row."""
    length = np.size(x)
    if isinstance(values, str) and length != 1:
        raise ValueError(
            f"{name}= of lags takes the column itself. Write {name}={values}, without quotes."
        )
    column = as_column(values, f"{name}= of lags")
    if len(column) != length:
        raise ValueError(
            f"{name}= of lags has length {len(column):,}, but x has {length:,}. Give one value a "
            "row."
        )
    if (
        isinstance(values, pd.Series)
        and isinstance(x, pd.Series)
        and not values.index.equals(x.index)
    ):
        raise ValueError(
            f"{name}= of lags has a different index from x. Put both in one DataFrame."
        )
    return column


@stands_for(Lags)
def lags(
    x: Any, order: int | Iterable[int], by: Any = None, time: Any = None, start: int = 1
) -> Floats:
    """The columns x[t-1], ..., x[t-order]. `predict` needs the earlier rows in its data too.

    Parameters
    ----------
    x : array_like
        Numbers.
    order : int or list of int
        The number of lags, from 0 (no columns) to 1,000; or the lags themselves, as in ``[1, 4]``.
    by : array_like or list of array_like, optional
        The unit of a panel. Lags stay inside it. In a selection it is `groups` by default.
    time : array_like, optional
        Dates, periods or integers, at any regular step. Rows may then be in any order, and a gap
        gives a missing value. In a selection it is by default that of the rows: `time=`, or an
        index of dates. With None, rows must be in time order.
    start : int, default 1
        The first lag, where `order` is a number. With 0 the columns start at x[t], so order 0 drops
        x itself.

    Returns
    -------
    ndarray
        A column for each lag, NaN where the earlier value is not there.

    Examples
    --------
    >>> from sm_infocrit import lags
    >>> lags([10, 20, 30, 50], 2, time=[1, 2, 3, 5])
    array([[nan, nan],
           [10., nan],
           [20., 10.],
           [nan, 30.]])
    """
    arguments = {"x": x, "order": order, "by": by, "time": time, "start": start}
    return Lags.learn(arguments, None)(arguments)
