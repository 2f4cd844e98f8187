"""Finding what a formula's names stand for, in the data and among the caller's variables."""

import ast
import builtins
import sys
from collections import ChainMap
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins

from ..data.dataset import Table
from ..data.variables import Variables, private_copy
from ..internals import require_patsy
from .expression import SHIFTS, SUMMARIES, Expression
from .factor import different_index
from .syntax import called_name, read_code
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
    "offset": (
        "With family=, pass it as offset=; for least squares, subtract it from the response: "
        "I(y - z)."
    ),
}
_ARRAYS = (pd.Series, pd.DataFrame, np.ndarray, list, tuple, range)
# The attributes of a frame that use all its columns.
_OF_ALL_COLUMNS = {"values", "to_numpy", "astype", *SUMMARIES, *SHIFTS}


def caller_scope() -> Mapping[str, Any]:
    """The variables of whoever called the function that calls this."""
    frame = sys._getframe(2)
    return ChainMap(dict(frame.f_locals), frame.f_globals)


def read_variables(codes: Iterable[str], table: Table, scope: Mapping[str, Any]) -> Variables:
    """A copy of what some factors use, from the data first and then from the caller's scope.

    Names resolve as in `smf.ols`, except that a call passes over variables that are not callable.
    """
    require_patsy()
    syntaxes = {code: read_code(code) for code in codes}
    quoted = {name for syntax in syntaxes.values() for name in syntax.quoted}
    wanted = dict.fromkeys(name for syntax in syntaxes.values() for name in syntax.variables)
    names = {}
    for syntax in syntaxes.values():
        for name in syntax.functions:
            names[name] = _function(name, scope)

    columns = {}
    for name in wanted:
        if name in table or name in quoted:
            columns[name] = private_copy(table[name])
        elif name in names:
            if not callable(scope.get(name, names[name])):
                raise ValueError(
                    f"The formula uses {name} both as a function and as a variable. Rename the "
                    "variable."
                )
        elif name in scope:
            value = scope[name]
            names[name] = private_copy(value)
            if isinstance(value, str) and value in table:  # for Q(name)
                columns[value] = private_copy(table[value])
        elif name in DEFAULT_NAMES:
            names[name] = DEFAULT_NAMES[name]
        elif not hasattr(builtins, name):
            raise table.unknown(name)

    found = names | columns
    index = _common_index({name: found.get(name) for name in wanted}, table.index)
    variables = Variables(columns, names, index)
    for name, value in names.items():
        if isinstance(value, pd.DataFrame):
            users = [code for code, syntax in syntaxes.items() if name in syntax.values]
            names[name] = _without_unused_columns(name, users, variables)
    return variables


def _function(name: str, scope: Mapping[str, Any]) -> Any:
    for namespace in (scope, DEFAULT_NAMES, vars(builtins)):
        if callable(namespace.get(name)):
            return namespace[name]
    if name in _IN_PLACE_OF_R:
        remedy = _IN_PLACE_OF_R[name]
    elif hasattr(np, name):
        remedy = f"Write np.{name}."
    else:
        remedy = "Import or define it."
    raise ValueError(f"The formula calls {name}, which is not defined. {remedy}")


def _common_index(values: dict[str, Any], index: pd.Index | None) -> pd.Index:
    """The index of the rows. They are matched by position, so all that have one must agree."""
    arrays = {
        name: value
        for name, value in values.items()
        if isinstance(value, _ARRAYS) and np.ndim(value) > 0
    }
    if index is not None:
        n_rows = len(index)
    elif arrays:
        n_rows = len(next(iter(arrays.values())))
    else:
        raise ValueError(
            "The formula has no variable with one value a row. Check the names, or pass data=."
        )

    for name, value in arrays.items():
        if not isinstance(value, pd.Series | pd.DataFrame) or len(value) != n_rows:
            continue
        if index is None:
            index = value.index
        if not value.index.equals(index):
            raise different_index(name)
    return pd.RangeIndex(n_rows) if index is None else index


# A frame among the caller's variables, as in "frame.y ~ frame.x". Results are pickled and shared,
# so they must not hold its other columns. The code must therefore show which ones it uses.


def _without_unused_columns(name: str, codes: list[str], variables: Variables) -> pd.DataFrame:
    frame = variables.names[name]
    is_used = np.zeros(frame.shape[1], dtype=bool)
    is_by_position = False
    for code in codes:
        expression = Expression.of(code, variables)
        is_by_position |= "iloc" in expression.syntax.words
        for path in _paths_to(name, expression.syntax.root):
            is_used[_columns_picked(name, path, expression, variables)] = True
    if not is_by_position:
        return frame.loc[:, is_used]
    blanked = frame.copy(deep=False)
    for position in np.flatnonzero(~is_used):
        blanked.isetitem(position, np.nan)
    return blanked


def _paths_to(name: str, node: ast.AST) -> list[list[ast.AST]]:
    """For each use of a name, the nodes around it from the innermost outwards."""
    if isinstance(node, ast.Name) and node.id == name:
        return [[]]
    paths = []
    for child in ast.iter_child_nodes(node):
        paths += [[*path, node] for path in _paths_to(name, child)]
    return paths


def _columns_picked(
    name: str, path: list[ast.AST], expression: Expression, variables: Variables
) -> Any:
    """The positions of the columns that one use of a frame reads."""
    labels = variables.names[name].columns
    positions = pd.Series(range(len(labels)), index=labels)
    evaluation = expression.evaluation(variables)

    def labelled(key: ast.AST) -> list[int]:
        with evaluation.explaining_errors():
            return list(np.ravel(positions.loc[evaluation.value(key)]))

    match path:
        case [ast.Attribute(attr="index"), *_]:
            return []
        case [ast.Attribute(attr="loc"), ast.Subscript(slice=ast.Tuple(elts=[_, key])), *_]:
            return labelled(key)
        case [ast.Attribute(attr="iloc"), ast.Subscript(slice=ast.Tuple(elts=[_, key])), *_]:
            with evaluation.explaining_errors():
                return np.arange(len(labels))[evaluation.value(key)]
        case [ast.Attribute(attr="groupby"), ast.Call(args=[by]), picker, *_]:
            keys = []
            if isinstance(by, ast.Constant | ast.Name | ast.List):
                keys = pd.Series(np.ravel(evaluation.value(by)), dtype=object)
            grouping = list(np.flatnonzero(labels.isin(keys)))
            return grouping + list(_columns_picked(name, [picker], expression, variables))
        case [ast.Attribute(attr=label), *_] if label in labels:
            return list(np.ravel(positions.loc[label]))
        case [ast.Subscript(slice=key), *_] if not isinstance(key, ast.Compare | ast.Slice):
            return labelled(key)
    if all(_uses_all_columns(node, expression, labels) for node in path):
        return positions.to_numpy()
    raise ValueError(
        f"{expression.code} does not show which columns of {name} it uses, and the result would "
        f"have to store them all. Pick them first, as in {name}.a or {name}[['a', 'b']]."
    )


def _uses_all_columns(node: ast.AST, expression: Expression, labels: pd.Index) -> bool:
    """Whether an operation on a frame is known to treat all its columns alike."""
    match node:
        case ast.Attribute(attr=attribute):
            return attribute in _OF_ALL_COLUMNS and attribute not in labels
        case ast.Call(func=ast.Name(id=function)):
            return function in DEFAULT_NAMES or function in vars(builtins)
        case ast.Call(func=ast.Attribute(value=ast.Name(id=module))) if (
            expression.names.get(module) is np
        ):
            return True
        case ast.Call():
            return called_name(node) in _OF_ALL_COLUMNS
    return isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare)
