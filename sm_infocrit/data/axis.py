"""Numbers, dates, durations and periods as positions on a line."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..numerics.arrays import Floats
from .values import as_column, as_numbers, not_numeric


@dataclass(frozen=True)
class Axis:
    """How numbers or times become floats. The origin keeps the digits of very large ones."""

    kind: str
    origin: int

    @classmethod
    def of(cls, values: Any, what: str) -> "Axis":
        column = as_column(values, what)
        kind, present = (
            _kind(column),
            column.dropna() if column.dtype.kind != "f" else column.iloc[:0],
        )
        if len(present) and kind.startswith("dates"):
            return cls(kind, int(np.median(_ticks(present)[0])))
        if (
            len(present)
            and column.dtype.kind == "i"
            and max(int(present.max()), -int(present.min())) > 2**53
        ):
            return cls(kind, int(np.median(present)))
        return cls(kind, 0)

    def measure(self, values: Any, what: str) -> Floats:
        """Numbers as they are, times in seconds and periods as counts, all less the origin."""
        column = as_column(values, what)
        if _kind(column) != self.kind:
            if column.isna().all():
                return np.full(len(column), np.nan)
            if column.dtype == object and self.kind == "numbers":
                raise ValueError(not_numeric(column, what))
            raise ValueError(
                f"{what} held {self.kind} at the fit but now holds {_kind(column)}. Convert it to "
                "match."
            )
        if self.kind == "numbers":
            if self.origin and column.dtype.kind == "i":
                return as_numbers(column - self.origin, what)
            numbers = as_numbers(column, what)
            return numbers - self.origin if self.origin else numbers
        whole, fraction = _ticks(column)
        return np.where(column.isna(), np.nan, whole - self.origin + fraction)


def _kind(column: pd.Series) -> str:
    if isinstance(column.dtype, pd.PeriodDtype):
        return f"periods of {column.array.freqstr}"
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return "dates with a time zone"
    return {"M": "dates", "m": "durations"}.get(column.dtype.kind, "numbers")


def _ticks(column: pd.Series) -> tuple[Any, Any]:
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.array.asi8, 0.0
    per_second = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[column.array.unit]
    whole, rest = np.divmod(column.array.asi8, per_second)
    return whole, rest / per_second
