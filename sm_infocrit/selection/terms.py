"""Choosing a subset of a formula's terms."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..arguments import one_of, whole_number
from ..formulas.scope import caller_scope
from ..formulas.syntax import parse
from ..search.options import MAX_CANDIDATES
from ..search.subsets import METHODS, Subsets
from .selection import Selection
from .start import Arguments, select


def select_terms(
    formula: str,
    data: Any = None,
    *,
    method: str = "exhaustive",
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
    """Choose which of a formula's terms to use.

    A term moves whole, and an interaction needs those of its margins that the formula has.

    Parameters
    ----------
    formula : str
        The largest model. A `.` stands for every column that the response and the options do not use.
    data : DataFrame or dict, optional
        A row that is missing for any term is dropped for all models.
    method : {"exhaustive", "forward", "backward", "stepwise"}
        The first is exact, for up to 64 terms, or hundreds with a small `max_terms`. The others follow R's `step`,
        and their table is the path.
    keep : list of str, optional
        Terms that every model has, with their margins.
    max_terms : int, optional
        The most terms beyond `keep`.
    n_best : int, default 10
        How many models the exhaustive search lists, best first.
    by_size : bool, default False
        List the best model for each number of terms instead.
    criterion : str, optional
        As in `select_degree`, but by default ebic where the columns are many for the rows.
    rule, sigma2, dk_params, weights, groups, absorb, time, errors, family, offset, exposure, cov_type, cov_kwds
        As in `select_degree`.
    progress : bool, default True
        Show a bar after two seconds.

    Returns
    -------
    Selection
        With the chosen terms in `terms`.

    Examples
    --------
    >>> import statsmodels.api as sm
    >>> import sm_infocrit as ic
    >>> data = sm.datasets.stackloss.load_pandas().data
    >>> ic.select_terms("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data).terms
    ['AIRFLOW', 'WATERTEMP']
    """
    arguments = Arguments.of(locals(), caller_scope())
    method, n_best = (
        one_of(method, "method", METHODS),
        whole_number(n_best, "n_best", 1, MAX_CANDIDATES),
    )
    if by_size and method != "exhaustive":
        raise ValueError(
            f"by_size needs method='exhaustive'; the table of the {method} search is its path."
        )
    max_terms = None if max_terms is None else whole_number(max_terms, "max_terms")
    lists_sizes = by_size or (arguments.options.rule == "one_se" and method == "exhaustive")
    search = Subsets.of(
        parse(arguments.formula(formula)), keep, method, max_terms, None if lists_sizes else n_best
    )
    return TermSelection(select(arguments.request(search), arguments, progress))


class TermSelection(Selection):
    """A `Selection` with `terms`: those of the chosen model, `keep` included and the intercept not."""

    @property
    def terms(self) -> list[str]:
        return self._record.scores.chosen.term_names
