"""Choosing a degree, a lag order, or any other integer in a formula."""

from collections import namedtuple
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from ..formulas.scope import caller_scope
from ..search.sizes import Grid
from .selection import Selection
from .start import Arguments, select


def select_degree(
    formula: str,
    data: Any = None,
    *,
    degrees: Iterable[int] | Mapping[str, Iterable[int]] | None = None,
    criterion: str | None = None,
    rule: str = "min",
    sigma2: float | str | None = None,
    dk_params: int = 0,
    weights: Any = None,
    groups: Any = None,
    absorb: Any = None,
    time: Any = None,
    errors: str | None = None,
    family: Any = None,
    offset: Any = None,
    exposure: Any = None,
    cov_type: str | None = None,
    cov_kwds: Mapping[str, Any] | None = None,
) -> "DegreeSelection":
    """Choose the integer that a placeholder in a formula stands for, by expected error on new data.

    Parameters
    ----------
    formula : str
        A patsy formula with the bare name `d` where the integer goes: ``"y ~ poly(x, d)"``,
        ``"y ~ bs(x, df=d) + z"``, ``"y ~ lags(y, d)"``. `np` and this package's terms need no import.
    data : DataFrame or dict, optional
        Names that it lacks are looked up among the caller's variables. A row that is missing for any candidate
        is dropped for all.
    degrees : iterable of int, or dict of them, optional
        The values to try; a dict names the placeholders of a grid. Only `poly` has a default: 1 to 15, or as far
        as the data allow.
    criterion : str, optional
        The column of the table that chooses: cp, rcp, aic, bic, aicc, hqic, ebic, gcv, loocv, rsquared_adj,
        mallows_cp or group_cv. By default cp; loocv with `weights`; group_cv with `groups`; bic with AR(1) errors.
    rule : {"min", "one_se"}
        With loocv or group_cv, "one_se" takes the smallest model within a standard error of the best.
    sigma2 : float or "largest", optional
        The noise variance: a known number, or that of the largest model. By default each model estimates its own.
    dk_params : int, default 0
        Extra parameters counted by aic, bic, aicc and hqic. 1 counts the variance, as R does.
    weights, groups : str or array_like, optional
        A column name or one value a row; a Series aligns by index. Weights are those of WLS. Groups are left out
        whole by group_cv, and give fits the errors of the leave-one-group-out jackknife.
    absorb : str, array_like or list of them, optional
        Factors that every candidate holds, and that `params` leaves out. ``"C(unit):year"`` gives trends.
    time : str or array_like, optional
        Integers, dates or periods that order the rows, inside `groups` for a panel. Lags and HAC errors follow it.
    errors : {"iid", "ar1"}, optional
        By default "iid"; but "ar1" for a time series where that is decisively better, if no criterion, rule,
        `sigma2`, `groups`, `absorb` or `family` is given and the formula has no lag of the response.
    family : statsmodels family or {"binomial", "logit", "probit", "poisson", "gamma"}, optional
        Choose among generalized linear models.
    offset, exposure : str or array_like, optional
        As in statsmodels' GLM.
    cov_type, cov_kwds : optional
        As in statsmodels, for the fits; or "jackknife". Labels in `cov_kwds` follow the rows that are dropped.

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
    arguments = Arguments.of(locals(), caller_scope())
    search = Grid.checked(arguments.formula(formula), degrees, arguments.table)
    return DegreeSelection(select(arguments.request(search), arguments))


class DegreeSelection(Selection):
    """A `Selection` with `degree`: the chosen integer, or a named tuple of them for a grid."""

    @property
    def degree(self) -> Any:
        names = tuple(self._outcome.scores.labels.names)
        return _grid_point(names, self._chosen) if len(names) > 1 else self._chosen


@cache
def _grid_point_type(names: tuple[str, ...]) -> Any:
    """A named tuple that pickles, though its class is made at run time."""
    fields = namedtuple("fields", names, rename=True)  # type: ignore[misc]
    return type(
        "Degree", (fields,), {"__reduce__": lambda point: (_grid_point, (names, tuple(point)))}
    )


def _grid_point(names: tuple[str, ...], values: tuple[int, ...]) -> Any:
    return _grid_point_type(names)(*values)
