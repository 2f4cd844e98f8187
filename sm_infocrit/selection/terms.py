"""Choosing which of a formula's terms to use, and how large to make each."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from ..arguments import one_of, whole_number
from ..data.dataset import Table
from ..formulas.scope import caller_scope
from ..search.options import MAX_CANDIDATES, read_options
from ..search.terms.formula_terms import read_sizes
from ..search.terms.subsets import GREEDY_METHODS, METHODS, Subsets
from .selection import Selection
from .start import formula_request, roles_of, select, written_out


def select_terms(
    formula: str,
    data: Any = None,
    *,
    method: str | None = None,
    degrees: Iterable[int] | Mapping[str, Iterable[int]] | None = None,
    keep: Iterable[str] | None = None,
    max_terms: int | None = None,
    n_best: int = 10,
    by_size: bool = False,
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
) -> "TermSelection":
    """Choose which of a formula's terms to use, and the size of each that has a placeholder.

    A term moves whole, and an interaction needs those of its margins that the formula has.

    Parameters
    ----------
    formula : str
        The terms on offer. A `.` stands for every column that the response and the options do not
        use. Each term with the placeholder `d`, such as ``ns(x, d)``, gets a size of its own or is
        left out. ``ns(., d)`` is that term for each column with ten or more distinct numbers, and
        the other columns as they are.
    data : DataFrame or dict, optional
        A row that is missing for any term is dropped for all models.
    method : {"exhaustive", "local", "forward", "backward", "stepwise"}, optional
        By default "exhaustive", which is exact, where that is quick, and otherwise "local". The
        other three follow R's `step`, and their table is the path.
    degrees : iterable of int, or dict of them, optional
        The sizes to try; a dict gives them by term or variable. By default 1, 2, 3, 4, 6 and 12
        for `ns`, and 1 to 6 for `poly`, `lags` and `fourier`.
    keep : list of str, optional
        Terms that every model has, with their margins. The size of a kept term is still chosen.
    max_terms : int, optional
        The most terms beyond `keep`.
    n_best : int, default 10
        How many models the exhaustive or local search lists, best first.
    by_size : bool, default False
        List the best model for each number of terms instead.
    criterion : str, optional
        As in `select_degree`. But by default it is ehqic if terms have sizes and there are no
        `groups`, and ebic for plain terms whose columns are many for the rows.
    rule, sigma2, dk_params, weights, groups, absorb, time, errors
        As in `select_degree`.
    family, offset, exposure, cov_type, cov_kwds
        As in `select_degree`.
    progress : bool, default True
        Show a bar after two seconds.

    Returns
    -------
    Selection
        With the chosen terms in `terms`, and the size of each term as written in `degree`.

    Notes
    -----
    With p parameters, n rows, and m main effects out of M, ehqic is

        -2 llf + 2 p log(log n) n / (n - p - 1) + 2 log C(M, min(m, M / 2)),

    plus the like of the last part for interactions. The local search starts from no terms and from
    all main effects straight. It makes the best change of one term's size until none helps.

    References
    ----------
    Furnival and Wilson (1974), Regressions by leaps and bounds.

    Chen and Chen (2008), Extended Bayesian information criteria for model selection with large
    model spaces.

    Royston and Sauerbrei (2008), Multivariable Model-building.

    Examples
    --------
    >>> import statsmodels.api as sm
    >>> import sm_infocrit as ic
    >>> data = sm.datasets.stackloss.load_pandas().data
    >>> ic.select_terms("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data).terms
    ['AIRFLOW', 'WATERTEMP']
    >>> data = sm.datasets.ccard.load_pandas().data
    >>> ic.select_terms("AVGEXP ~ ns(., d) - INCOMESQ", data).degree.to_dict()
    {'ns(AGE, d)': 0, 'ns(INCOME, d)': 2, 'OWNRENT': 0}
    """
    table = Table(data, takes_dask=True)
    options = read_options(criterion, rule, sigma2, dk_params, errors, family)
    if method is not None:
        method = one_of(method, "method", METHODS)
    if max_terms is not None:
        max_terms = whole_number(max_terms, "max_terms")
    n_listed: int | None = whole_number(n_best, "n_best", 1, MAX_CANDIDATES)
    if by_size and method in GREEDY_METHODS:
        raise ValueError(
            f"by_size needs method='exhaustive' or 'local'; the table of the {method} search is "
            "its path."
        )
    if by_size or (options.rule == "one_se" and method not in GREEDY_METHODS):
        n_listed = None

    roles = roles_of(weights, groups, time, offset, exposure)
    formula = written_out(formula, table, roles, absorb, cov_kwds)
    whole, sizes = read_sizes(formula, degrees, table)
    search = Subsets.of(whole, keep, method, max_terms, n_listed, sizes)
    request = formula_request(search, table, caller_scope(), options, roles, absorb)
    return TermSelection(select(request, table, cov_type, cov_kwds, progress))


class TermSelection(Selection):
    """A `Selection` with `terms` and `degree`."""

    @property
    def terms(self) -> list[str]:
        """The terms of the chosen model, with `keep` and without the intercept."""
        return self._outcome.scores.chosen.term_names

    @property
    def degree(self) -> pd.Series:
        """The chosen size of each term as written. It is 0 if out, and 1 for a plain term."""
        search = self._outcome.request.search
        assert isinstance(search, Subsets)
        sizes = search.terms.sizes_in(self._outcome.scores.chosen)
        return pd.Series(sizes, name="degree", dtype=int).rename_axis("term")
