"""A factor's values on new data, where its code might look at the whole column, as `rank` does.

Such code is tried with the new rows after those of the fit and before them. It is trusted only
as far as the fit's own values stay as they were.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..data.values import as_column
from ..data.variables import Variables, has_rows, private_copy
from .factor import Factor, Given, different_index


def new_variables(data: Any, names: list[Any], index: Any = None) -> Variables:
    """Those of `names` that a frame or a mapping has. Single values go with the longer columns."""
    given = {name: private_copy(data[name]) for name in dict.fromkeys(names) if name in data}
    if isinstance(data, Mapping):
        _refuse_different_indexes(data, given)
    indexes = [value.index for value in given.values() if isinstance(value, pd.Series)]
    longest = max((len(value) for value in given.values() if np.ndim(value)), default=1)
    index = getattr(data, "index", index)
    index = (
        index if isinstance(index, pd.Index) else indexes[0] if indexes else pd.RangeIndex(longest)
    )
    for name, value in given.items():
        if np.ndim(value) == 0 or (has_rows(value, len(index)) and np.ndim(value) == 1):
            given[name] = as_column(
                value if np.ndim(value) else [value] * len(index), str(name)
            ).set_axis(index)
    return Variables(given, {}, index)


def _refuse_different_indexes(data: Mapping[Any, Any], used: dict[Any, Any]) -> None:
    """patsy asks for one factor at a time, so those `used` are held against all the Series."""
    labelled = [value for value in data.values() if isinstance(value, pd.Series)]
    for name, value in used.items():
        if not isinstance(value, pd.Series):
            continue
        for other in labelled:
            if len(other) == len(value) and not other.index.equals(value.index):
                raise different_index(name)


def read_new(factor: Factor, fitted: Variables | None, new: Variables) -> Any:
    """`fitted` holds the variables at the fit, if they are known."""
    if isinstance(factor, Given) or fitted is None or factor.expression.is_transparent():
        return factor.read(new)
    names = [
        name
        for name in factor.expression.column_names()
        if name in new.columns and fitted.has_rows(name)
    ]
    if not names:
        return factor.read(new)
    before, n_rows = factor.read(fitted), len(fitted)
    shared = min(n_rows, len(new))
    if all(_head(fitted[name], shared).equals(_head(new[name], shared)) for name in names):
        with suppress(ValueError):
            if _agree((alone := factor.read(new))[:shared], before[:shared]).all():
                return alone
    try:
        after, ahead = (
            factor.read(_stacked(fitted, new, names)),
            factor.read(_stacked(new, fitted, names)),
        )
    except ValueError:
        if looks_only_back(factor, fitted):  # as when the two share times
            return factor.read(new)
        raise _whole_column(factor) from None
    if (_agree(after[:n_rows], before) | factor.missing(before)).all():
        if (
            _agree(after[n_rows:], ahead[: len(new)]).all()
            and _agree(ahead[len(new) :], before).all()
        ):
            return after[n_rows:]
        with suppress(ValueError):
            alone = factor.read(new)
            is_sure = _agree(alone, after[n_rows:])
            if (is_sure | factor.missing(alone)).all() or (
                is_sure[-1] and factor.expression.looks_back()
            ):
                return np.where(is_sure, alone.T, np.nan if alone.dtype == float else -1).T
    raise _whole_column(factor)


def looks_only_back(factor: Factor, fitted: Variables) -> bool:
    """Whether the first rows have the same values without the rest."""
    if isinstance(factor, Given) or factor.expression.is_transparent():
        return True
    whole, n_rows = factor.read(fitted), len(fitted)
    try:
        for count in {n_rows // 10 + 2, n_rows // 2, n_rows // 2 + 1}:
            head = replace(fitted, names=factor.expression.names).take(
                np.arange(min(count, n_rows))
            )
            values = replace(factor, expression=replace(factor.expression, names=head.names)).read(
                head
            )
            if not (_agree(values, whole[:count]) | factor.missing(values)).all():
                return False
    except ValueError:
        return False
    return True


def _head(values: Any, count: int) -> pd.DataFrame:
    return pd.DataFrame(np.asarray(values)[:count])


def _stacked(first: Variables, second: Variables, names: list[Any]) -> Variables:
    index, columns = first.index.append(second.index), first.columns | second.columns
    for name in names:
        parts = first[name], second[name]
        if np.ndim(parts[0]) == 1:
            columns[name] = pd.concat([as_column(part, name) for part in parts], ignore_index=True)
            columns[name].index = index
        else:
            columns[name] = (
                pd.concat(parts).set_axis(index)
                if hasattr(parts[0], "iloc")
                else np.concatenate(parts)
            )
    return Variables(columns, {}, index)


def _agree(first: Any, second: Any) -> Any:
    """By row."""
    if first.shape != second.shape:
        return np.zeros(len(second), dtype=bool)
    scale = np.abs(second[np.isfinite(second)]).max(initial=0) * (second.dtype == float)
    return (
        np.isclose(first, second, 0, 1e-10 * scale, equal_nan=True)
        .reshape(len(first), -1)
        .all(axis=1)
    )


def _whole_column(factor: Factor) -> ValueError:
    return ValueError(
        f"{factor.code} depends on the other rows of its column, "
        "so its values for these rows are not those of the "
        "fit. Compute it as a column of the data instead, or use a summary such as mean or std, "
        "which is learnt."
    )
