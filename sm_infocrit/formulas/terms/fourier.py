"""`fourier`: sines and cosines for a seasonal pattern."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ...arguments import brief, whole_number
from ...data.values import as_column, as_numbers
from ...linalg.arrays import Bools, Floats
from .basis import Basis, stands_for

MAX_PAIRS = 1000
# sin(pi) is not exactly zero, and a column of such rounding would count as a regressor.
_ROUNDING = 1e-12
_REACH = 1 / 16  # of the shortest wave: how far beyond the phases fitted it can be trusted


@dataclass(frozen=True)
class Harmonics(Basis):
    period: float
    pairs: int
    # Whether t is whole. The sine at half the period is then zero, and higher harmonics repeat.
    is_discrete: bool

    name = "fourier"
    size = "order"
    row_arguments = ("t",)
    nests = True

    @classmethod
    def learn(cls, arguments: dict[str, Any], rows: Bools | None) -> "Harmonics":
        period = arguments["period"]
        is_number = isinstance(period, Real) and not isinstance(period, bool)
        if not is_number or not 0 < float(period) < np.inf:
            raise ValueError(
                f"period must be a number above zero, in the units of t; got {brief(period)}."
            )
        pairs = cls.cover([arguments["order"]])
        t = _counted(arguments["t"])
        is_discrete = not (t % 1 > 0).any()
        if is_discrete and 2 * pairs > float(period):
            raise ValueError(
                f"A period of {period} has at most {int(float(period) / 2)} pairs on whole t. "
                "Lower the order."
            )
        return cls(float(period), pairs, is_discrete)

    @classmethod
    def cover(cls, sizes: Sequence[Any]) -> int:
        return max(whole_number(size, "The order of fourier", 0, MAX_PAIRS) for size in sizes)

    def positions(self, size: Any, code: str) -> Sequence[int]:
        return range(self.part(size).width)

    def part(self, size: Any) -> "Harmonics":
        return replace(self, pairs=size)

    @property
    def width(self) -> int:
        return 2 * self.pairs - 1 if self._lacks_last_sine else 2 * self.pairs

    @property
    def _lacks_last_sine(self) -> bool:
        return self.is_discrete and 2 * self.pairs == self.period

    def inputs(self, arguments: dict[str, Any]) -> Floats:
        return _counted(arguments["t"])[:, None]

    def columns(self, inputs: Floats) -> Floats:
        phase = inputs[:, 0] % self.period * (2 * np.pi / self.period)
        angles = np.outer(np.arange(1, self.pairs + 1), phase)
        columns = np.empty((2 * self.pairs, len(inputs)))
        columns[0::2] = np.sin(angles)
        columns[1::2] = np.cos(angles)
        columns[np.abs(columns) < _ROUNDING] = 0
        return np.delete(columns, -2, axis=0) if self._lacks_last_sine else columns

    def is_far(self, t: Floats, fitted: Floats) -> Bools:
        """For each of `t`, whether its phase is too far from those `fitted` to follow from them."""
        seen = np.unique(fitted % self.period)
        seen = np.concatenate([seen[-1:] - self.period, seen, seen[:1] + self.period])
        phases = np.nan_to_num(t % self.period)
        after = np.searchsorted(seen, phases)
        distances = np.minimum(seen[after] - phases, phases - seen[after - 1])
        return distances * self.pairs > _REACH * self.period


def _counted(t: Any) -> Floats:
    """t as numbers. Periods count in their own frequency."""
    column = as_column(t, "The t of fourier")
    if isinstance(column.dtype, pd.PeriodDtype):
        return np.where(column.isna(), np.nan, column.array.asi8 // column.array.freq.n)
    if column.dtype.kind == "M":
        raise ValueError(
            "The t of fourier needs a unit for its period. Write, say, date.dt.to_period('M') or "
            "'D'."
        )
    return as_numbers(column, "The t of fourier")


@stands_for(Harmonics)
def fourier(t: Any, order: int, period: float) -> Floats:
    """The columns sin(2 pi k t / period) and cos(2 pi k t / period), for k from 1 to `order`.

    Parameters
    ----------
    t : array_like
        Numbers, or periods, which count in their own frequency.
    order : int
        The number of pairs, from 0. For whole t it is at most half the period, and the sine that is
        then zero is left out.
    period : float
        In the units of `t`.

    Returns
    -------
    ndarray

    Examples
    --------
    >>> from sm_infocrit import fourier
    >>> fourier([0, 1, 2], 2, period=4).round() + 0
    array([[ 0.,  1.,  1.],
           [ 1.,  0., -1.],
           [ 0., -1.,  1.]])
    """
    arguments = {"t": t, "order": order, "period": period}
    return Harmonics.learn(arguments, None)(arguments)
