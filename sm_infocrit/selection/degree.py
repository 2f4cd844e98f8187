"""Choosing a degree, a lag order, or any other integer in a formula."""

from collections import namedtuple
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property
from typing import Any

import pandas as pd

from ..candidates.degrees import DegreeCandidates, degree_candidates
from ..candidates.formulas import Request
from ..candidates.options import Options
from ..formulas.snapshot import Table, caller_scope
from ..numerics.criteria import QUANTITIES
from ..reporting.criterion_plots import plot_grid, plot_lines
from .selection import Selection


def select_degree(
    formula: str,
    data: Any = None,
    *,
    degrees: Iterable[int] | Mapping[str, Iterable[int]] | None = None,
    criterion: str | None = None,
    sigma2: float | str | None = None,
    dk_params: int = 0,
    weights: Any = None,
    groups: Any = None,
    cov_type: str | None = None,
    cov_kwds: Mapping[str, Any] | None = None,
) -> "DegreeSelection":
    """Choose the integer that a placeholder in a formula stands for, by expected error on new data.

    Parameters
    ----------
    formula : str
        A patsy formula with the bare name `d` where the integer goes: ``"y ~ poly(x, d)"``,
        ``"y ~ bs(x, df=d) + z"``, ``"y ~ lags(y, d)"``. `poly`, `lags` and `np` need no import.
    data : DataFrame or dict, optional
        Names that it lacks are looked up among the caller's variables. A row that is missing for any candidate
        is dropped for all.
    degrees : iterable of int, or dict of them, optional
        The values to try; a dict names the placeholders of a grid. Only `poly` has a default: 1 to 15, or as far
        as the data allow.
    criterion : str, optional
        The column of the table that chooses: cp, rcp, aic, bic, aicc, hqic, gcv, loocv, rsquared_adj, mallows_cp
        or group_cv. By default cp; loocv with `weights`; group_cv with `groups`.
    sigma2 : float or "largest", optional
        The noise variance: a known number, or that of the largest model. By default each model estimates its own.
    dk_params : int, default 0
        Extra parameters counted by aic, bic, aicc and hqic. 1 counts the variance, as R does.
    weights, groups : str or array_like, optional
        A column name or one value a row; a Series aligns by index. Weights are those of WLS. Groups are left out
        whole by group_cv, and give fits clustered errors.
    cov_type, cov_kwds : optional
        As in statsmodels, for the fits. Labels in `cov_kwds` follow the rows that are dropped.

    Returns
    -------
    Selection
        With the choice in `degree`.

    Examples
    --------
    >>> import sm_infocrit as ic
    >>> selection = ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve())
    >>> selection.degree, selection.best.model.formula
    (6, 'y ~ poly(x, 6)')
    """
    options = Options.checked(criterion, sigma2, dk_params, cov_type, cov_kwds, weights is not None, groups is not None)
    request = Request(Table(data), caller_scope(), options, weights, groups)
    return DegreeSelection(degree_candidates(formula, degrees, request))


class DegreeSelection(Selection):
    """A `Selection` with `degree`: the chosen integer, or a named tuple of them for a grid."""

    _title = "Degree selection"
    _candidates: DegreeCandidates

    @property
    def degree(self) -> Any:
        names = tuple(self._candidates.placeholders)
        return _grid_point(names, self._chosen) if len(names) > 1 else self._chosen

    @cached_property
    def _labels(self) -> list[str]:
        if self._candidates.labels.names == ["degree"]:
            return [f"degree {label}" for label in self._candidates.labels]
        return [", ".join(f"{name}={value}" for name, value in values.items()) for values in self._candidates.grid]

    def _facts(self) -> list[tuple[str, str]]:
        return [("Formula", self._candidates.template.formula), *super()._facts()]

    def _search_notes(self) -> Iterator[str]:
        grid = self._candidates.grid
        for name, value in grid[self._winner].items():
            if grid[0][name] < value == grid[-1][name] and self._candidates.columns["mse"][self._winner] > 0:
                yield f"The chosen {name} = {value} is at the top of the range tried, so a larger one may be better."

    def _spellings(self, name: str, position: int) -> set[str]:
        if not isinstance(name, str) or "(" not in name:
            return {name}
        call, bracket, suffix = name.rpartition(")")
        filled = self._candidates.template.fill(self._candidates.grid[position], call + bracket)
        return {name, filled + suffix, filled + suffix.removeprefix("[0]")}  # a single column has no number

    def _varying_factors(self) -> list[str]:
        models = self._candidates.models
        shared = set(models[0].regressors).intersection(models[-1].regressors) if len(models) > 1 else set()
        return [code for code in models[self._winner].regressors if code not in shared and "(" in code]

    def _plotted_by_default(self) -> list[str]:
        companions = {"error": ["mse", "cp", "loocv"], "likelihood": ["aic", "bic"]}
        alone = len(self._candidates.placeholders) > 1
        return [self.criterion, *([] if alone else companions.get(QUANTITIES[self.criterion].scale, []))]

    def _plot(self, table: pd.DataFrame, names: list[str], ax: Any) -> Any:
        if table.index.nlevels == 1:
            return plot_lines(table, names, self._preferred, self._winner, ax)
        if table.index.nlevels == 2:
            return plot_grid(table, names, self._preferred, ax)
        return super()._plot(table, names, ax)


@cache
def _grid_point_type(names: tuple[str, ...]) -> Any:
    """A named tuple that pickles, though its class is made at run time."""
    fields = namedtuple("fields", names, rename=True)  # type: ignore[misc]
    return type("Degree", (fields,), {"__reduce__": lambda point: (_grid_point, (names, tuple(point)))})


def _grid_point(names: tuple[str, ...], values: tuple[int, ...]) -> Any:
    return _grid_point_type(names)(*values)
