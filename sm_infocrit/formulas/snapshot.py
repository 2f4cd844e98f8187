"""A private copy of just the columns and names that some formulas use."""

import builtins
import copy
import sys
from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins

from ..arguments import brief, listing, suggestion
from .lags import lags
from .polynomial import poly
from .syntax import references
from .values import as_column, clean

DEFAULT_NAMES = {"np": np, "poly": poly, "lags": lags} | {
    name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__
}


def caller_scope() -> Mapping[str, Any]:
    """The variables of whoever called the function that calls this."""
    frame = sys._getframe(2)
    return ChainMap(dict(frame.f_locals), frame.f_globals)


class Table:
    """Columns by name from a pandas or polars frame, a mapping, a structured array, or nothing."""

    def __init__(self, data: Any) -> None:
        self._data = data
        self.index = data.index if isinstance(data, pd.DataFrame) else None
        if data is None or isinstance(data, Mapping):
            self.names = list(data or ())
        elif isinstance(data, np.ndarray) and data.dtype.names:
            self.names = list(data.dtype.names)
        elif hasattr(data, "columns") and hasattr(data, "shape"):
            self.names = list(getattr(data, "column_names", data.columns))
        else:
            raise TypeError(f"data must be a DataFrame or a dict of columns, not {brief(data)}.")

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def __getitem__(self, name: str) -> Any:
        """A clean Series for a column; anything else in a mapping as it is."""
        if name not in self.names:
            raise self.unknown(name)
        if self.names.count(name) > 1:
            raise ValueError(f"The data has several columns named {name!r}. Rename or drop all but one.")
        value = self._data[name]
        return as_column(value, name) if np.ndim(value) == 1 else value

    def unknown(self, name: str) -> ValueError:
        if self._data is None:
            return ValueError(f"{name!r} is not a variable of the caller, and no data was given. Pass data=.")
        labels = [str(label) for label in self.names]
        hint = suggestion(name, self.names)
        if any(name in label and (";" in label or "\t" in label) for label in labels):
            hint = " The header was not split: read the file with its own sep= and decimal=."
        elif not hint and (
            len(labels) == 1 or sum(label.startswith("Unnamed: ") for label in labels) >= len(labels) / 2
        ):
            hint = " If the file has a title above its header, read it with skiprows=."
        elif self.index is not None and name in self.index.names:
            hint = " It is in the index: call reset_index() first."
        return ValueError(
            f"{name!r} is not a column of the data, which has {listing(map(repr, self.names), 12)}.{hint}"
        )


@dataclass(frozen=True)
class Snapshot:
    columns: dict[str, Any]
    names: dict[str, Any]
    index: pd.Index | None

    @classmethod
    def take(cls, codes: Iterable[str], table: Table, scope: Mapping[str, Any]) -> "Snapshot":
        """Names resolve as in `smf.ols`, except that a call passes over variables that are not callable."""
        used = [references(code) for code in dict.fromkeys(codes)]
        columns, names = {}, {}
        for name in dict.fromkeys(name for uses in used for name in uses.functions):
            function = next((s[name] for s in (scope, DEFAULT_NAMES, vars(builtins)) if callable(s.get(name))), None)
            if function is None:
                raise ValueError(f"The formula calls {name}, which is not defined. Import it, or write np.{name}.")
            names[name] = function
        for name in dict.fromkeys(name for uses in used for name in uses.variables):
            if name in table or any(name in uses.quoted for uses in used):
                columns[name] = _private_copy(table[name])
            elif name in names:
                if not callable(scope.get(name, names[name])):
                    raise ValueError(
                        f"The formula uses {name} both as a function and as a variable. Rename the variable."
                    )
            elif name in scope:
                value = scope[name]
                if isinstance(value, pd.DataFrame):
                    members = {member for uses in used for owner, member in uses.members if owner == name}
                    value = value[sorted(members, key=str)] if members <= set(value.columns) else value
                names[name] = _private_copy(value)
                if isinstance(value, str) and value in table:  # for Q(name)
                    columns[value] = _private_copy(table[value])
            elif name in DEFAULT_NAMES:
                names[name] = DEFAULT_NAMES[name]
            elif not hasattr(builtins, name):
                raise table.unknown(name)
        return cls(columns, names, table.index)

    def __getitem__(self, name: str) -> Any:
        return self.columns[name] if name in self.columns else self.names.get(name)

    def row_variables(self, code: str, n_rows: int) -> list[str]:
        """The names in a factor that hold one value a row."""
        values = {name: self[name] for name in references(code).variables}
        return [
            name
            for name, v in values.items()
            if isinstance(v, pd.Series | np.ndarray | list) and np.shape(v) == (n_rows,)
        ]

    def frame(self, index: pd.Index) -> pd.DataFrame:
        columns = {
            name: value.set_axis(index)
            for name, value in self.columns.items()
            if isinstance(value, pd.Series) and len(value) == len(index)
        }
        return pd.DataFrame(columns, index=index)


def _private_copy(value: Any) -> Any:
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
