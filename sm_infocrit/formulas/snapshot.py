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

from ..data.table import Table
from ..data.values import clean
from .lags import lags
from .polynomial import poly
from .syntax import references

DEFAULT_NAMES = {"np": np, "poly": poly, "lags": lags} | {
    name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__
}


def caller_scope() -> Mapping[str, Any]:
    """The variables of whoever called the function that calls this."""
    frame = sys._getframe(2)
    return ChainMap(dict(frame.f_locals), frame.f_globals)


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
