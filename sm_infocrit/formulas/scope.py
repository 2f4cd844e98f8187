"""Finding what a formula's names stand for, in the data and among the caller's variables."""

import builtins
import sys
from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins

from ..data.dataset import Table
from ..data.variables import Variables, private_copy
from ..internals import require_patsy
from .expression import Expression
from .factor import different_index, learn_factor
from .syntax import read_code
from .terms import BASES

DEFAULT_NAMES = {
    "np": np,
    **{name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__},
    **{name: basis.functions[0] for name, basis in BASES.items()},
}
_IN_PLACE_OF_R = {
    "factor": "Write C(...) for R's factor.",
    "ordered": "Write C(..., Poly) for R's ordered.",
    "relevel": "Write C(g, Treatment('level')) for R's relevel.",
    "ifelse": "Write np.where for R's ifelse.",
    "lag": "Write lags(x, 1) for an earlier value.",
    "offset": "With family=, pass it as offset=; for least squares, subtract it from the response: I(y - z).",
}


def caller_scope() -> Mapping[str, Any]:
    """The variables of whoever called the function that calls this."""
    frame = sys._getframe(2)
    return ChainMap(dict(frame.f_locals), frame.f_globals)


def read_variables(codes: Iterable[str], table: Table, scope: Mapping[str, Any]) -> Variables:
    """Names resolve as in `smf.ols`, except that a call passes over variables that are not callable."""
    require_patsy()
    used = {code: read_code(code) for code in codes}
    quoted = {name for syntax in used.values() for name in syntax.quoted}
    columns, names = (
        {},
        {name: _function(name, scope) for syntax in used.values() for name in syntax.functions},
    )
    wanted = list(dict.fromkeys(name for syntax in used.values() for name in syntax.variables))
    for name in wanted:
        if name in table or name in quoted:
            columns[name] = private_copy(table[name])
        elif name in names:
            if not callable(scope.get(name, names[name])):
                raise ValueError(
                    f"The formula uses {name} both as a function and as a variable. Rename the variable."
                )
        elif name in scope:
            names[name] = private_copy(scope[name])
            if isinstance(scope[name], str) and scope[name] in table:  # for Q(name)
                columns[scope[name]] = private_copy(table[scope[name]])
        elif name in DEFAULT_NAMES:
            names[name] = DEFAULT_NAMES[name]
        elif not hasattr(builtins, name):
            raise table.unknown(name)
    values = {name: ChainMap(columns, names).get(name) for name in wanted}
    variables = Variables(columns, names, _common_index(values, table.index))
    for name, frame in names.items():
        if isinstance(frame, pd.DataFrame):
            names[name] = _columns_used(
                name, [code for code, syntax in used.items() if name in syntax.values], variables
            )
    return variables


def _function(name: str, scope: Mapping[str, Any]) -> Any:
    function = next(
        (s[name] for s in (scope, DEFAULT_NAMES, vars(builtins)) if callable(s.get(name))), None
    )
    if function is None:
        remedy = _IN_PLACE_OF_R.get(
            name, f"Write np.{name}." if hasattr(np, name) else "Import or define it."
        )
        raise ValueError(f"The formula calls {name}, which is not defined. {remedy}")
    return function


def _common_index(values: dict[str, Any], index: pd.Index | None) -> pd.Index:
    """Rows are matched by position, which is safe only if everything that has an index has the same one."""
    arrays = {
        name: v
        for name, v in values.items()
        if isinstance(v, pd.Series | pd.DataFrame | np.ndarray | list | tuple | range)
        and np.ndim(v)
    }
    if index is None and not arrays:
        raise ValueError(
            "The formula has no variable with one value a row. Check the names, or pass data=."
        )
    n_rows = len(next(iter(arrays.values())) if index is None else index)
    for name, value in arrays.items():
        if isinstance(value, pd.Series | pd.DataFrame) and len(value) == n_rows:
            index = value.index if index is None else index
            if not value.index.equals(index):
                raise different_index(name)
    return pd.RangeIndex(n_rows) if index is None else index


def _columns_used(name: str, codes: list[str], variables: Variables) -> pd.DataFrame:
    """A frame of the caller's, without the columns that make no difference to the formulas."""

    def values(frame: pd.DataFrame) -> list[Any]:
        own = replace(variables, names=variables.names | {name: frame})
        return [learn_factor(Expression.of(code, own), own)[1] for code in codes]

    def serves(frame: pd.DataFrame) -> bool:
        try:
            return all(
                np.array_equal(*pair, equal_nan=True)
                for pair in zip(values(frame), expected, strict=True)
            )
        except (ValueError, TypeError):
            return False

    frame = variables.names[name]
    expected, words = values(frame), {word for code in codes for word in read_code(code).words}
    if serves(named := frame.loc[:, [label in words for label in frame.columns]]):
        return named
    for position in range(
        frame.shape[1]
    ):  # picked by position or by a variable: blanks keep the positions
        blanked = frame.copy(deep=False)
        blanked.isetitem(position, np.nan)
        frame = blanked if serves(blanked) else frame
    return frame
