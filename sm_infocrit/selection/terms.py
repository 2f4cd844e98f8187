"""Choosing a subset of a formula's terms."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import one_of, whole_number
from ..candidates.formulas import Request
from ..candidates.options import MAX_CANDIDATES, Options
from ..candidates.term_search import METHODS
from ..candidates.terms import Plan, TermCandidates, term_candidates
from ..formulas.snapshot import Table, caller_scope
from ..formulas.syntax import checked_formula
from ..reporting.criterion_plots import MOST_DOTS, plot_terms, ranking
from .selection import Selection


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
    sigma2: float | str | None = None,
    dk_params: int = 0,
    weights: Any = None,
    groups: Any = None,
    cov_type: str | None = None,
    cov_kwds: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> "TermSelection":
    """Choose which of a formula's terms to use.

    A term moves whole, and an interaction needs those of its margins that the formula has.

    Parameters
    ----------
    formula : str
        The largest model.
    data : DataFrame or dict, optional
        A row that is missing for any term is dropped for all models.
    method : {"exhaustive", "forward", "backward", "stepwise"}
        The first is exact, for up to 64 terms. The others follow R's `step`, and their table is the path.
    keep : list of str, optional
        Terms that every model has, with their margins.
    max_terms : int, optional
        The most terms beyond `keep`.
    n_best : int, default 10
        How many models the exhaustive search lists, best first.
    by_size : bool, default False
        List the best model for each number of terms instead.
    criterion, sigma2, dk_params, weights, groups, cov_type, cov_kwds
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
    options = Options.checked(criterion, sigma2, dk_params, cov_type, cov_kwds, weights is not None, groups is not None)
    method, n_best = one_of(method, "method", METHODS), whole_number(n_best, "n_best", 1, MAX_CANDIDATES)
    if by_size and method != "exhaustive":
        raise ValueError(f"by_size needs method='exhaustive'; the table of the {method} search is its path.")
    max_terms = None if max_terms is None else whole_number(max_terms, "max_terms")
    plan = Plan(checked_formula(formula), keep, method, max_terms, None if by_size else n_best)
    return TermSelection(
        term_candidates(plan, Request(Table(data), caller_scope(), options, weights, groups), progress)
    )


class TermSelection(Selection):
    """A `Selection` with `terms`: those of the chosen model, `keep` included and the intercept not."""

    _title = "Term selection"
    _candidates: TermCandidates

    @property
    def terms(self) -> list[str]:
        return [":".join(term) for term in self._candidates.models[self._winner].terms if term]

    def model_weights(self, criterion: str = "aic") -> pd.Series:
        """Not available, since the table holds only some of the models."""
        raise ValueError(
            "Model weights need all the models, and this table holds only those that the search lists. For weights "
            "among these alone, call compare(list(selection.table.index), data).model_weights()."
        )

    @cached_property
    def _preferred(self) -> dict[str, int]:
        return {self.criterion: self._winner}

    @property
    def _is_greedy(self) -> bool:
        return self._candidates.plan.method != "exhaustive"

    def _row_labels(self) -> tuple[str, list[str]]:
        if not self._is_greedy:
            return super()._row_labels()
        steps = ["start"]
        for before, after in pairwise(self._candidates.subsets):
            (term,) = set(before) ^ set(after)
            steps.append(f"{'add' if term in after else 'drop'} {':'.join(self._candidates.space.free[term])}")
        return "step", steps

    def _facts(self) -> list[tuple[str, str]]:
        plan = self._candidates.plan
        search = f"{plan.method}, by {self.criterion}"
        if plan.max_terms is not None:
            search += f", with max_terms={plan.max_terms}"
        if not self._is_greedy:
            search += "; the table has " + ("the best models" if plan.n_best else "the best model of each size")
        kept = [("Kept", ", ".join(plan.keep))] if plan.keep else []
        return [("Largest", plan.formula), *kept, ("Search", search), ("Chosen", self._chosen)]

    def _search_notes(self) -> Iterator[str]:
        if self._is_greedy:
            yield f"The {self._candidates.plan.method} search is greedy, so its result may not be the best subset."
        yield "The chosen fit's p-values ignore the search and are too small; its confidence intervals are too narrow."

    def _plot(self, table: pd.DataFrame, names: list[str], ax: Any) -> Any:
        models, order = self._candidates.models, ranking(table, self.criterion, self._winner)
        order = list(range(len(table)))[-MOST_DOTS:] if self._is_greedy else sorted(order)
        terms = [term for term in self._candidates.space.whole.terms if term]
        if len(terms) > 2 * MOST_DOTS:
            terms = [term for term in terms if any(term in models[position].terms for position in order)]
        holds = np.array([[term in model.terms for term in terms] for model in models], dtype=bool)
        title = "Terms along the path" if self._is_greedy else "Terms of the best models"
        return plot_terms(table, [":".join(term) for term in terms], holds, names, self._preferred, order, title, ax)
