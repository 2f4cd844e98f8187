"""Choosing a degree, a lag order, or any other integer in a formula."""

from collections import namedtuple
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from ..data.dataset import Table
from ..formulas.scope import caller_scope
from ..search.options import read_options
from ..search.sizes import Grid
from .selection import Selection
from .start import formula_request, roles_of, select, written_out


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
    progress: bool = True,
) -> "DegreeSelection":
    """Choose the integer that a placeholder in a formula stands for, by expected error on new data.

    Parameters
    ----------
    formula : str
        A patsy formula with the bare name `d` where the integer goes: ``"y ~ poly(x, d)"``,
        ``"y ~ bs(x, df=d) + z"``, ``"y ~ lags(y, d)"``. `np` and this package's terms need no
        import.
    data : DataFrame or dict, optional
        Names that it lacks are looked up among the caller's variables. A row that is missing for
        any candidate is dropped for all.
    degrees : iterable of int, or dict of them, optional
        The values to try; a dict names the placeholders of a grid. Only `poly` has a default: 1 to
        15, or as far as the data allow.
    criterion : str, optional
        The column of the table that chooses: cp, rcp, aic, bic, aicc, hqic, ebic, ehqic, gcv,
        loocv, rsquared_adj, mallows_cp or group_cv. By default cp; loocv with `weights`; group_cv
        with `groups`; bic with AR(1) errors.
    rule : {"min", "one_se"}
        With loocv or group_cv, "one_se" takes the smallest model within a standard error of the
        best.
    sigma2 : float or "largest", optional
        The noise variance: a known number, or that of the largest model. By default each model
        estimates its own.
    dk_params : int, default 0
        Extra parameters counted by the information criteria. 1 counts the variance, as R does.
    weights, groups : str or array_like, optional
        A column name or one value a row; a Series aligns by index. Weights are those of WLS. Groups
        are left out whole by group_cv, and give fits the errors of the leave-one-group-out
        jackknife.
    absorb : str, array_like or list of them, optional
        Factors that every candidate holds, and that `params` leaves out. ``"C(unit):year"`` gives
        trends.
    time : str or array_like, optional
        Integers, dates or periods that order the rows, inside `groups` for a panel. Lags and HAC
        errors follow it.
    errors : {"iid", "ar1"}, optional
        By default "iid"; but "ar1" for a time series where that is decisively better, if no
        criterion, rule, `sigma2`, `groups`, `absorb` or `family` is given and the formula has no
        lag of the response.
    family : statsmodels family or {"binomial", "logit", "probit", "poisson", "gamma"}, optional
        Choose among generalized linear models.
    offset, exposure : str or array_like, optional
        As in statsmodels' GLM.
    cov_type, cov_kwds : optional
        As in statsmodels, for the fits; or "jackknife". Labels in `cov_kwds` follow the rows that
        are dropped.
    progress : bool, default True
        Show a bar after two seconds.

    Returns
    -------
    Selection
        With the choice in `degree`.

    Notes
    -----
    For a least-squares model with p parameters on n rows, the default criterion is

        cp = RSS / n + 2 s² p / n,    where s² = RSS / (n - p).

    It estimates the mean squared error on new responses at the same regressors. The second term is
    the optimism of the first. Ties go to the smaller model.

    References
    ----------
    Mallows (1973), Some comments on Cp.

    Efron (2004), The estimation of prediction error: covariance penalties and cross-validation.

    Examples
    --------
    >>> import sm_infocrit as ic
    >>> selection = ic.select_degree("y ~ poly(x, d)", ic.datasets.load_curve())
    >>> selection.degree, selection.best.model.formula
    (6, 'y ~ poly(x, 6)')
    """
    table = Table(data, takes_dask=True)
    options = read_options(criterion, rule, sigma2, dk_params, errors, family)
    roles = roles_of(weights, groups, time, offset, exposure)
    formula = written_out(formula, table, roles, absorb, cov_kwds)
    search = Grid.checked(formula, degrees, table)
    request = formula_request(search, table, caller_scope(), options, roles, absorb)
    return DegreeSelection(select(request, table, cov_type, cov_kwds, progress))


class DegreeSelection(Selection):
    """A `Selection` with `degree`."""

    @property
    def degree(self) -> Any:
        """The chosen integer, or for a grid a named tuple of them."""
        scores = self._outcome.scores
        if scores.labels.nlevels == 1:
            return scores.chosen_label
        return _grid_point(tuple(scores.labels.names), scores.chosen_label)


def _grid_point(names: tuple[str, ...], values: tuple[int, ...]) -> Any:
    return _grid_point_type(names)(*values)


@cache
def _grid_point_type(names: tuple[str, ...]) -> Any:
    """A named tuple that pickles, though its class is made at run time."""

    def reduce(point: tuple[int, ...]) -> tuple[Any, ...]:
        return _grid_point, (names, tuple(point))

    fields = namedtuple("fields", names, rename=True)  # type: ignore[misc]
    return type("Degree", (fields,), {"__reduce__": reduce})
