"""Arithmetic, comparisons and calls as a formula means them: integers do not wrap, and missing stays missing."""

import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..data.values import as_column, clean
from ..numerics.arrays import Bools

_WRAPS = 2.0**62
_LOGICAL = (operator.and_, operator.or_, operator.xor)
_ASK_IF_MISSING = {
    "isna",
    "isnull",
    "isnan",
    "isnat",
    "notna",
    "notnull",
    "isfinite",
    "isinf",
    "duplicated",
}


def arithmetic(function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    if function is operator.xor and not (_kind(left) == _kind(right) == "b"):
        raise ValueError(
            "In Python ^ is exclusive-or, not a power. Write ** instead, as in I(x**2)."
        )
    if function in _LOGICAL:
        return function(left, right)
    operands = [value.astype(float) if _is_doubtful(value) else value for value in (left, right)]
    if function in (operator.pow, operator.mul, operator.add, operator.sub):
        return _without_wrapping(function, operands)
    return function(*operands)


def comparison(function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    return masked(function(left, right), [left, right])


def call(
    name: str,
    function: Callable[..., Any],
    receiver: Any,
    positional: list[Any],
    keywords: dict[str, Any],
) -> Any:
    """`receiver` is the object whose method `function` is, if any."""
    operands = [receiver, *positional]
    if name in ("where", "mask", "select") and positional:
        return _choice(function, positional, keywords)
    if name == "astype" and _is_doubtful(receiver):
        return receiver.astype(float) if positional and positional[0] is not bool else receiver
    if isinstance(receiver, pd.Series) and name in ("pow", "mul", "multiply"):
        return _without_wrapping(lambda own, *rest: getattr(own, name)(*rest, **keywords), operands)
    result = _without_wrapping(lambda *values: function(*values, **keywords), positional)
    is_test = (
        isinstance(function, np.ufunc)
        or name == "isin"
        or (receiver is not None and name != "fillna")
    )
    if name == "astype" or (
        is_test and _kind(result) == "b" and name not in _ASK_IF_MISSING and name != "map"
    ):
        asks_for_missing = name == "isin" and pd.isna(list(positional[-1])).any()
        return (
            result
            if asks_for_missing
            else masked(result, operands[:1] if name == "isin" and _kind(receiver) else operands)
        )
    return result


def masked(result: Any, operands: Sequence[Any]) -> Any:
    """`result`, missing wherever an operand of its shape is. Truth values then become pandas' three-valued ones."""
    if not np.ndim(result):
        return result
    flags = [np.asarray(pd.isna(value)) for value in operands if _kind(value) and np.ndim(value)]
    flags = [
        one[:, None] if one.ndim < result.ndim else one
        for one in flags
        if len(one) == len(result) and one.any()
    ]
    if not flags:
        return result
    unknown: Bools = np.any([np.broadcast_to(one, result.shape) for one in flags], axis=0)
    if result.ndim == 2 and result.shape[1] > 1:
        return np.where(unknown, np.nan, result)
    index = next(
        (value.index for value in (result, *operands) if isinstance(value, pd.Series)), None
    )
    column = as_column(result, "A comparison").set_axis(
        pd.RangeIndex(len(result)) if index is None else index
    )
    return (column.astype("boolean") if _kind(result) == "b" else column).mask(unknown.ravel())


def _choice(function: Callable[..., Any], positional: list[Any], keywords: dict[str, Any]) -> Any:
    """np.where and its kin: missing where the condition that decides is."""
    several = isinstance(positional[0], list | tuple)
    conditions = list(positional[0]) if several else positional[:1]
    plain = [c.to_numpy(bool, na_value=False) if _is_doubtful(c) else c for c in conditions]
    choices = [value.astype(float) if _is_doubtful(value) else value for value in positional[1:]]
    result = function(plain if several else plain[0], *choices, **keywords)
    undecided, doubts = np.True_, []
    for condition, known in zip(conditions, plain, strict=True):
        if _is_doubtful(condition):
            doubts.append(condition.fillna(False).mask(condition.isna() & undecided))
        undecided = undecided & ~np.asarray(known, dtype=bool) if several else undecided
    return masked(result, doubts) if isinstance(result, pd.Series | np.ndarray) else result


def _without_wrapping(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """The result on floats wherever that on integers is wrong or impossible. Integers stay for indexes and labels."""
    integers = [value for value in operands if _kind(value) in ("i", "u") and np.ndim(value)]
    if not integers:
        return function(*operands)
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            wide = function(
                *(
                    value.astype(float) if any(value is own for own in integers) else value
                    for value in operands
                )
            )
    except Exception:  # the code needs integers
        return function(*operands)
    try:
        exact = function(*operands)
    except (ValueError, OverflowError):  # as for a negative power
        return wide
    if _kind(wide) != "f" or not _kind(exact) or np.shape(wide) != np.shape(exact):
        return exact
    rounded, precise = (
        np.asarray(clean(v) if isinstance(v, pd.Series) else v, dtype=float) for v in (wide, exact)
    )
    if np.allclose(rounded, precise, rtol=1e-9, atol=0, equal_nan=True):
        return exact
    were_rounded = any(np.abs(value.astype(float)).max(axis=None) > 2**53 for value in integers)
    return exact if were_rounded and np.nanmax(np.abs(rounded)) < _WRAPS else wide


def _kind(value: Any) -> str:
    """NumPy's letter for the type of an array or a truth value; empty for anything else."""
    if isinstance(value, pd.DataFrame):
        kinds = {dtype.kind for dtype in value.dtypes}
        return "O" if kinds - set("biuf") else "i" if kinds & set("iu") else "f"
    if isinstance(value, pd.Series | np.ndarray | np.generic):
        return str(value.dtype.kind)
    return "b" if isinstance(value, bool) else ""


def _is_doubtful(value: Any) -> bool:
    """Truth values, of which some may be missing."""
    return isinstance(value, pd.Series) and isinstance(value.dtype, pd.BooleanDtype)
