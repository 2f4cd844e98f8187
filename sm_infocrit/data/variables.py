"""A private copy of just the columns and names that some formulas use."""

import copy
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from ..linalg.arrays import Bools, Elsewhere, Ints
from .values import clean, to_pandas


@dataclass(frozen=True)
class Variables:
    """`columns` come from the data. `names` are the caller's functions, constants and arrays."""

    columns: dict[Any, Any]
    names: dict[str, Any]
    index: pd.Index

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: Any) -> bool:
        return name in self.columns or name in self.names

    def __getitem__(self, name: Any) -> Any:
        return self.columns[name] if name in self.columns else self.names[name]

    def has_rows(self, name: Any) -> bool:
        return name in self and has_rows(self[name], len(self))

    def take(self, rows: Bools | Ints) -> "Variables":
        columns = {name: take(value, rows, len(self)) for name, value in self.columns.items()}
        names = {name: take(value, rows, len(self)) for name, value in self.names.items()}
        return Variables(columns, names, self.index[rows])

    def frame(self) -> pd.DataFrame:
        """The columns that are Series. It may share their memory."""
        series = {
            name: value.set_axis(self.index)
            for name, value in self.columns.items()
            if isinstance(value, pd.Series) and len(value) == len(self)
        }
        return pd.DataFrame(series, index=self.index, copy=False)


def has_rows(value: Any, n_rows: int) -> bool:
    """Whether a value has one entry for each row of the data."""
    if isinstance(value, list | tuple):
        return len(value) == n_rows and not any(np.ndim(entry) for entry in value[:1])
    if isinstance(value, pd.Series | pd.DataFrame | pd.Index | np.ndarray | Elsewhere):
        return value.shape[:1] == (n_rows,)
    return False


def take(value: Any, rows: Bools | Ints, n_rows: int) -> Any:
    """Some rows of a value that has rows; any other value as it is."""
    if not has_rows(value, n_rows):
        return value
    if isinstance(value, list | tuple):
        return [value[row] for row in np.arange(n_rows)[rows]]
    if isinstance(value, pd.Series | pd.DataFrame):
        return value.iloc[rows]
    return value[rows]


def private_copy(value: Any) -> Any:
    """A clean copy, which the caller's later changes do not reach."""
    value = to_pandas(value)
    if isinstance(value, pd.Series):
        return clean(value).copy()
    if isinstance(value, pd.DataFrame):
        return value.apply(clean).copy()
    if isinstance(value, np.ma.MaskedArray) and value.dtype.kind in "iuf":
        return np.ma.filled(value.astype(float), np.nan)
    if isinstance(value, ModuleType) or type(value).__module__.startswith("patsy."):
        return value
    try:
        return copy.deepcopy(value)
    except TypeError:  # an open resource, which cannot be pickled either
        return value
