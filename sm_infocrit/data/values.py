"""Columns as people hold them, turned into the few types that formulas handle."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from ..arguments import listing
from ..linalg.arrays import Floats, Ints

_NUMBER = re.compile(
    r"\s*\(?[-+\u2212]?[$\u20ac\u00a3\u00a5]?\s*"
    r"[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s*[-%$\u20ac\u00a3)]?\s*"
)
_DATE = re.compile(
    r"\s*(\d{1,4}[-/. ](\d{1,2}|[A-Za-z]{3,9})[-/. ]\d{1,4}([ T]\d.*)?"
    r"|[A-Za-z]{3,9} \d{1,2}, \d{4}|\d{4}[-/](0[1-9]|1[0-2]))\s*"
)
_UNIT = re.compile(r"\s*[^\d\s]{1,8}$")
# "4 cyl" and "6 cyl" are categories; dozens of values in "kg" are measurements.
_MOST_LABELS_WITH_A_UNIT = 10
_LARGEST_EXACT_FLOAT = 2**53  # beyond it, floats skip integers
_NUMBER_KINDS = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}


def clean(column: pd.Series) -> pd.Series:
    """The column with NumPy types, and NaN or None where missing. It may share memory."""
    dtype = column.dtype
    if isinstance(dtype, pd.ArrowDtype):
        return clean(
            to_pandas(column.array.__arrow_array__()).set_axis(column.index).rename(column.name)
        )
    if isinstance(dtype, pd.CategoricalDtype | pd.DatetimeTZDtype | pd.PeriodDtype):
        return column
    if isinstance(dtype, np.dtype) and (dtype.kind in "bmMc" or dtype in (np.int64, np.float64)):
        return column
    if dtype.kind in "iu":
        return _clean_integers(column)
    if dtype.kind == "f":
        return pd.Series(column.to_numpy(float, na_value=np.nan), column.index, name=column.name)
    if isinstance(dtype, pd.StringDtype) and column.notna().any():
        # Each distinct text becomes an object once, which is several times quicker for labels.
        codes, labels = pd.factorize(column)
        texts = np.append(labels.to_numpy(object), [None])[codes]
        return pd.Series(texts, column.index, dtype=object, name=column.name)
    objects = pd.Series(
        column.to_numpy(object, na_value=None), column.index, dtype=object, name=column.name
    )
    kind = types.infer_dtype(objects, skipna=True)
    if kind in _NUMBER_KINDS or objects.isna().all():
        return _clean_integers(objects) if kind == "integer" else objects.astype(float)
    if kind in ("date", "datetime", "datetime64"):
        zones = {getattr(value, "tzinfo", None) for value in objects.dropna()}
        return pd.to_datetime(objects, utc=len({str(zone) for zone in zones}) > 1)
    if kind == "timedelta":
        return pd.to_timedelta(objects)
    if kind == "period":
        return objects.infer_objects()
    if kind == "boolean" and not objects.hasnans:
        return objects.astype(bool)
    return objects


def _clean_integers(column: pd.Series) -> pd.Series:
    """Gaps make them floats, unless that would round them, as it does long identifiers."""
    largest = _largest_magnitude(column)
    if largest >= 2**63:
        if largest < 2**64 and column.dropna().min() >= 0:
            return column.astype("UInt64")
        return column.astype(float)
    if not column.hasnans:
        return column.astype(np.int64)
    if largest > _LARGEST_EXACT_FLOAT:
        return column.astype("Int64")
    return column.astype("Int64").astype(float)


def _largest_magnitude(integers: pd.Series) -> int:
    present = integers.dropna()
    return 0 if present.empty else max(int(present.max()), -int(present.min()))


def is_dask(values: Any) -> bool:
    """Whether it is one of Dask's collections, told without importing Dask."""
    return hasattr(type(values), "__dask_graph__")


def to_pandas(values: Any) -> Any:
    """An Arrow or polars column as a Series, with its nulls, category order and time zone.

    Every value that a caller gives passes through here, so that none of Dask's is computed whole.
    """
    library = type(values).__module__.partition(".")[0]
    if library == "polars" and hasattr(values, "dtype"):
        return _from_polars(values)
    if library == "pyarrow" and hasattr(values, "type"):
        return values.to_pandas(integer_object_nulls=True)
    if is_dask(values):
        raise ValueError(
            f"A Dask {type(values).__name__} would have to be loaded whole here. Pass one Dask "
            "DataFrame as the data of a selection and name its columns, or call compute() on it "
            "if it fits in memory."
        )
    return values


def _from_polars(values: Any) -> pd.Series:
    """polars' own conversion needs pyarrow, which it does not install."""
    kind = str(values.dtype.base_type())
    if kind == "Enum":  # a Categorical has no order of its own, and comes as text
        codes = values.to_physical().cast(int).fill_null(-1).to_numpy()
        return pd.Series(pd.Categorical.from_codes(codes, values.dtype.categories.to_list()))
    if values.dtype.is_integer() and values.null_count():
        # As floats, long identifiers would be rounded.
        missing = values.is_null().to_numpy()
        return pd.Series(pd.arrays.IntegerArray(values.fill_null(0).to_numpy(), missing))
    column = pd.Series(values.to_numpy())
    if kind == "Datetime" and values.dtype.time_zone:
        return column.dt.tz_localize("UTC").dt.tz_convert(values.dtype.time_zone)
    return column


def as_column(values: Any, what: str) -> pd.Series:
    """One clean value a row, from a scalar, a sequence or a single-column table."""
    values = to_pandas(values)
    if isinstance(values, pd.Series):
        return clean(values)
    if isinstance(values, pd.Index | pd.api.extensions.ExtensionArray | list | tuple):
        return clean(pd.Series(values))
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        return clean(values.iloc[:, 0])
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    values = np.atleast_1d(values)
    if values.ndim > 1 and values.size != len(values):
        raise ValueError(f"{what} must be a single column, but has shape {values.shape}.")
    return clean(pd.Series(values.ravel()))


def as_numbers(values: Any, what: str) -> Floats:
    """Floats, NaN where missing. Text, categories and dates are refused, as casting misleads."""
    is_plain_array = isinstance(values, np.ndarray) and not np.ma.isMA(values)
    if is_plain_array and values.dtype == float and values.ndim == 1:
        return np.asarray(values)
    column = as_column(values, what)
    is_boolean = column.dtype == object and types.infer_dtype(column) == "boolean"
    if column.dtype.kind not in "biuf" and not is_boolean:
        raise ValueError(not_numeric(column, what))
    if isinstance(column.dtype, np.dtype):
        return column.to_numpy(float)
    return column.to_numpy(float, na_value=np.nan)


def not_numeric(column: pd.Series, what: str) -> str:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return (
            f"{what} must be numeric, but is categorical. If it holds numbers, "
            "convert it with .astype(float)."
        )
    if column.dtype != object:
        return f"{what} must be numeric, but has type {column.dtype}. Convert it to real numbers."
    return (
        f"{what} must be numeric, but holds text such as {_examples(column.dropna().unique())}. "
        f"{conversion(column)}"
    )


def conversion(column: Any) -> str:
    if any(_DATE.fullmatch(str(value)) for value in pd.Series(column).dropna().iloc[:20]):
        return "Convert it with pandas.to_datetime."
    return (
        "Convert it with pandas.to_numeric, or read the file with decimal=, "
        "thousands= or na_values=."
    )


def refuse_disguised_numbers(levels: Any, counts: Any, what: str) -> None:
    """Text that is mostly numbers or dates would silently become a dummy for each value."""
    texts = [str(level) for level in levels]
    units = Counter(unit for text in texts for unit in _UNIT.findall(text))
    for unit, count in units.most_common(1):
        if count > max(_MOST_LABELS_WITH_A_UNIT, len(texts) / 2):
            texts = [text.removesuffix(unit) for text in texts]
    matches = np.array([bool(_NUMBER.fullmatch(text) or _DATE.fullmatch(text)) for text in texts])
    if matches.any() and max(matches.mean(), counts[matches].sum() / counts.sum()) > 0.5:
        raise ValueError(
            f"{what} is text that mostly holds numbers or dates, such as {_examples(levels)}, "
            f"and would become a dummy for each value. {conversion(levels)} To use it as "
            f"categories, write C({what})."
        )


def _examples(values: Any) -> str:
    """Values to quote in an error, led by those that made the column text."""
    values = np.asarray(values, dtype=object)
    is_number = (
        pd.to_numeric(pd.Series(values, dtype=object).astype(str), errors="coerce")
        .notna()
        .to_numpy()
    )
    return listing(repr(value) for value in values[np.argsort(is_number, kind="stable")[:3]])


def refuse_infinite(values: Floats, what: str) -> None:
    count = int(np.isinf(values).sum())
    if count:
        raise infinite_values(what, count)


def infinite_values(what: str, count: int) -> ValueError:
    return ValueError(
        f"{what} has infinite values ({count:,}), as from a log of zero or a division by zero. "
        "Remove those rows, or replace the values by NaN to have them dropped."
    )


def joint_codes(parts: Sequence[Ints], n_rows: int) -> Ints:
    """One code for each combination of some codes; negative where any is."""
    if not parts:
        return np.zeros(n_rows, dtype=np.int64)
    joint = parts[0]
    for codes in parts[1:]:
        pairs = pd.factorize(joint * (codes.max() + 1) + codes)[0]
        joint = np.where((joint < 0) | (codes < 0), -1, pairs)
    return joint


@dataclass(frozen=True)
class Axis:
    """How numbers or times become floats. The origin keeps the digits of very large ones."""

    kind: str
    origin: int

    @classmethod
    def of(cls, values: Any, what: str) -> "Axis":
        column = as_column(values, what)
        kind = _kind(column)
        if kind.startswith("dates") and column.notna().any():
            return cls(kind, int(np.median(_ticks(column.dropna())[0])))
        if column.dtype.kind == "i" and _largest_magnitude(column) > _LARGEST_EXACT_FLOAT:
            return cls(kind, int(np.median(column.dropna())))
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
            if not self.origin:
                return as_numbers(column, what)
            if column.dtype.kind == "i":
                return as_numbers(column - self.origin, what)
            return as_numbers(column, what) - self.origin
        whole, fraction = _ticks(column)
        return np.where(column.isna(), np.nan, whole - self.origin + fraction)


def _kind(column: pd.Series) -> str:
    if isinstance(column.dtype, pd.PeriodDtype):
        return f"periods of {column.array.freqstr}"
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return "dates with a time zone"
    return {"M": "dates", "m": "durations"}.get(column.dtype.kind, "numbers")


def is_time(column: pd.Series) -> bool:
    """Whether it holds dates, durations or periods."""
    return _kind(column) != "numbers"


def _ticks(column: pd.Series) -> tuple[Any, Any]:
    """Whole periods or seconds, and the fractions that are left."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.array.asi8, 0.0
    per_second = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[column.array.unit]
    whole, rest = np.divmod(column.array.asi8, per_second)
    return whole, rest / per_second
