"""`lags`: earlier values of a variable as a formula term."""

from typing import Any

import numpy as np
import pandas as pd

from ..arguments import whole_number
from ..data.values import as_column, as_numbers
from ..numerics.arrays import Floats, Ints

MAX_ORDER = 1000


def checked_order(order: Any) -> int:
    return whole_number(order, "The order of lags", 0, MAX_ORDER)


def lags(x: Any, order: int, by: Any = None, time: Any = None) -> Floats:
    """The columns x[t-1], ..., x[t-order]. `predict` needs the earlier rows in its data too.

    Parameters
    ----------
    x : array_like
        Numbers.
    order : int
        From 0 (no columns) to 1,000.
    by : array_like or list of array_like, optional
        The unit of a panel. Lags stay inside it.
    time : array_like, optional
        Integers or periods. Rows may then be in any order, and a gap gives a missing value.
        Without it, rows must be in time order.

    Returns
    -------
    ndarray
        `order` columns, NaN where the earlier value is not there.

    Examples
    --------
    >>> from sm_infocrit import lags
    >>> lags([10, 20, 30, 50], 2, time=[1, 2, 3, 5])
    array([[nan, nan],
           [10., nan],
           [20., 10.],
           [nan, 30.]])
    """
    order = checked_order(order)
    values = as_numbers(x, "The x of lags")
    units = np.zeros(len(values), dtype=np.int64)
    several = isinstance(by, list | tuple) and len(by) > 0 and np.ndim(by[0]) == 1
    for key in [] if by is None else by if several else [by]:
        codes, labels = pd.factorize(_companion(key, x, len(values), "by"))
        units = np.where((units < 0) | (codes < 0), -1, pd.factorize(units * len(labels) + codes)[0])
    if time is None:
        ticks, known = pd.Series(units).groupby(units).cumcount().to_numpy(), units >= 0
    else:
        times = _companion(time, x, len(values), "time")
        ticks, known = _ticks(times), (units >= 0) & times.notna().to_numpy()
    rows = np.flatnonzero(known)
    rows = rows[np.lexsort((ticks[rows], units[rows]))]
    units, ticks = units[rows], ticks[rows]
    repeated = (units[1:] == units[:-1]) & (ticks[1:] == ticks[:-1])
    if repeated.any():
        remedy = "Name the panel's unit with by=, or keep" if by is None else "Keep"
        raise ValueError(
            f"The time of lags has repeated values, such as {times.iloc[rows[repeated.argmax()]]}, so the earlier row "
            f"is ambiguous. {remedy} one row for each unit and time."
        )
    lagged = np.full((len(values), order), np.nan, order="F")
    for back in range(1, min(order + 1, len(rows))):
        distances = ticks[back:] - ticks[:-back]
        pairs = np.flatnonzero((units[back:] == units[:-back]) & (distances <= order))
        lagged[rows[pairs + back], distances[pairs] - 1] = values[rows[pairs]]
    return lagged


def _companion(values: Any, x: Any, length: int, name: str) -> pd.Series:
    if isinstance(values, str) and length != 1:
        raise ValueError(f"{name}= of lags takes the column itself. Write {name}={values}, without quotes.")
    column = as_column(values, f"{name}= of lags")
    if len(column) != length:
        raise ValueError(f"{name}= of lags has length {len(column):,}, but x has {length:,}. Give one value a row.")
    if isinstance(values, pd.Series) and isinstance(x, pd.Series) and not values.index.equals(x.index):
        raise ValueError(f"{name}= of lags has a different index from x. Put both in one DataFrame.")
    return column


def _ticks(times: pd.Series) -> Ints:
    if isinstance(times.dtype, pd.PeriodDtype):
        return times.array.asi8
    if times.dtype.kind == "i" or (times.dtype.kind == "f" and (times.dropna() % 1 == 0).all()):
        return times.fillna(0).to_numpy(np.int64)
    raise ValueError(
        f"The time of lags must be integers or periods, so that one step back is defined; it has type {times.dtype}. "
        "For dates write, say, time=date.dt.to_period('M')."
    )
