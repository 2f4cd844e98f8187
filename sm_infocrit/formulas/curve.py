"""A fitted model's design along one variable, with everything else held at a typical value."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import patsy

from ..data.values import as_column
from ..numerics.arrays import Floats
from .engine import design_of
from .factor import Factor
from .layout import Layout, block_columns
from .sample import Sample
from .snapshot import Snapshot

_POINTS = 200


@dataclass(frozen=True)
class Sweep:
    variable: str
    observed: pd.Series
    grid: pd.Series
    exog: Floats
    holds_others: bool


def sweep(model: Any, snapshot: Snapshot, sample: Sample, preferred: Sequence[str] = ()) -> Sweep | None:
    """None if no single variable stands out, or if its factors depend on other rows, as lags do.

    The variable is the first in the `preferred` factors, else the only one under a basis, else the only one.
    """
    design = design_of(model)
    if design is None:
        return None
    layout, n_rows = Layout.of(design), len(sample.rows)
    numeric = [code for code, factor in layout.factors.items() if factor.levels is None]
    bases = [code for code in numeric if layout.widths[code] > 1 and "lags" not in layout.factors[code].uses.functions]
    for codes in (preferred[:1], bases, numeric):
        names = list(dict.fromkeys(name for code in codes for name in snapshot.row_variables(code, n_rows)))
        if len(names) == 1:
            break
    else:
        return None
    variable = names[0]
    column = as_column(snapshot[variable], variable)
    if column.dtype.kind not in "iufM" or any("lags(" in code for code in codes):
        return None
    observed = column[sample.rows]
    ends = observed.min(), observed.max()
    grid = pd.Series(pd.date_range(*ends, _POINTS) if column.dtype.kind == "M" else np.linspace(*ends, _POINTS))
    values = {}
    for code, factor in layout.factors.items():
        everywhere = _values(factor, snapshot.columns)
        if variable not in factor.uses.variables:
            fitted = everywhere[sample.rows]
            typical = fitted.mean(axis=0) if factor.levels is None else np.bincount(fitted).argmax()
            values[code] = np.repeat([typical], _POINTS, axis=0)
        elif (along := _along(factor, snapshot, sample, variable, grid, everywhere)) is not None:
            values[code] = along
        else:
            return None
    exog = np.hstack([np.empty((_POINTS, 0)), *(block_columns(block, values, _POINTS) for block in layout.blocks)])
    holds_others = any(snapshot.row_variables(code, n_rows) != [variable] for code in layout.factors)
    return Sweep(variable, observed, grid, exog, holds_others)


def _values(factor: Factor, columns: dict[str, Any]) -> Any:
    value = factor.eval({}, columns)
    return value.codes if factor.levels is not None else np.asarray(value, dtype=float).reshape(len(value), -1)


def _along(factor: Factor, snapshot: Snapshot, sample: Sample, variable: str, grid: pd.Series, everywhere: Any) -> Any:
    """The grid goes after the data, so that a function which scales by the range of x scales as it did."""
    n_rows, results = len(sample.rows), []
    for points in (grid, grid[::-1]):
        columns = dict(snapshot.columns)
        for name in snapshot.row_variables(factor.code, n_rows):
            column = as_column(snapshot[name], name)
            fitted = column[sample.rows]
            typical = fitted.mean() if column.dtype.kind in "iuf" else fitted.mode().iloc[0]
            longer = pd.concat(
                [column, points if name == variable else pd.Series([typical] * len(grid))], ignore_index=True
            )
            columns[name] = longer if isinstance(snapshot[name], pd.Series) else longer.to_numpy()
        try:
            results.append(_values(factor, columns))
        except (ValueError, patsy.PatsyError):  # the factor is defined only at the values observed
            return None
    forward, backward = results
    scale = 1e-9 * np.nanmax(np.abs(everywhere), initial=0)
    pairs = (forward[:n_rows], everywhere), (forward[n_rows:], backward[n_rows:][::-1])
    return forward[n_rows:] if all(np.allclose(a, b, rtol=0, atol=scale, equal_nan=True) for a, b in pairs) else None
