"""A weighted mean of the candidates."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from ..arguments import one_of
from ..formulas.syntax import Model
from ..inference.averaging import (
    INFORMATION_CRITERIA,
    Mixture,
    joint_layout,
    listed_in_full,
    listed_mixture,
    listed_weights,
    refuse_unsound,
)
from ..inference.predictor import Predictor
from ..inference.subset_averaging import subset_mixture, subset_weights
from ..likelihoods.least_squares import LeastSquares
from ..reporting.fit_plots import plot_shares
from ..reporting.summary import Report, Summary
from ..reporting.tables import MOST_ROWS, formatted
from ..searches.run import Outcome
from ..searches.subsets import Subsets
from ..storage.selections import Record, read_record, write_record
from .winners import plot_winners, winners_table

_METHODS = {
    "mallows": "Mallows weights (Hansen)",
    "jackknife": "jackknife weights (Hansen and Racine)",
}


@dataclass(frozen=True, repr=False, eq=False)
class Average(Report):
    """What `Selection.average` returns.

    Attributes
    ----------
    method : str
    weights : Series
        By candidate; sums to 1.
    params : Series
        The weighted mean of the coefficients, each counting as zero where its term is absent.
    importance : Series
        By term, the weight of the candidates that hold it.

    Examples
    --------
    >>> import statsmodels.api as sm
    >>> import sm_infocrit as ic
    >>> data = sm.datasets.stackloss.load_pandas().data
    >>> ic.select_terms("STACKLOSS ~ .", data).average("aic").importance.round(1).to_dict()
    {'AIRFLOW': 1.0, 'WATERTEMP': 1.0, 'ACIDCONC': 0.4}
    """

    method: str
    weights: pd.Series
    params: pd.Series
    importance: pd.Series
    _record: Record
    _mixture: Mixture

    def predict(self, data: Any = None) -> pd.Series:
        """The weighted mean of the candidates' predictions, by default for the data of the selection."""
        encoding = self._layout.encoding
        on = (
            encoding
            if data is None
            else encoding.on(self._record.request.search.read_new(encoding, data))
        )
        return self._mixture.predict(self._layout, on)

    def summary(self) -> Summary:
        """The heaviest candidates, the importance of the terms, and the coefficients."""
        name = _METHODS.get(self.method, f"Akaike weights, from {self.method}")
        header, rows, legend, notes = winners_table(self.weights, self._chosen, "weight")
        params = self.params[:MOST_ROWS]
        further = [
            [
                ["regressor", "coef"],
                *map(
                    list,
                    zip(
                        map(str, params.index), formatted(params.to_numpy(), 4, False), strict=True
                    ),
                ),
            ]
        ]
        if self._is_of_terms:
            shown = self.importance.sort_values(ascending=False, kind="stable")[:MOST_ROWS]
            further.insert(
                0,
                [
                    ["term", "importance"],
                    *([str(term), f"{share:.1%}"] for term, share in shown.items()),
                ],
            )
            legend.append(("importance", "the weight of the models that hold the term"))
        notes += [
            f"{MOST_ROWS} of the {len(self.params):,} coefficients are shown; params has all."
        ] * (len(self.params) > MOST_ROWS)
        return Summary(
            "Model average",
            [("Method", name), ("Models", f"{len(self.weights):,}")],
            header,
            rows,
            legend,
            notes,
            further,
        )

    def plot(self, ax: Any = None) -> Any:
        """Draw the terms' importance after a search over terms, else the weights, and return the Figure."""
        if not self._is_of_terms:
            return plot_winners(self.weights, self._chosen, "weight", ax)
        shown, chosen = (
            self.importance.sort_values(ascending=False, kind="stable")[:MOST_ROWS],
            self._record.scores.chosen.term_names,
        )
        return plot_shares(
            list(shown.index),
            shown.to_numpy(),
            [term in chosen for term in shown.index],
            "term",
            "importance",
            None,
            ax,
        )

    def __getstate__(self) -> dict[str, Any]:
        mixture = self._mixture
        public = {
            "method": self.method,
            "weights": self.weights,
            "params": self.params,
            "importance": self.importance,
        }
        models = [(model.responses, model.terms, model.text) for model in mixture.models]
        return {
            "public": public,
            "record": write_record(self._record),
            "mixture": (models, mixture.shares, mixture.coefficients),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        models, *rest = state["mixture"]
        mixture = Mixture([Model(*model) for model in models], *rest)
        self.__dict__.update(
            state["public"], _record=read_record(state["record"]), _mixture=mixture
        )

    @cached_property
    def _layout(self) -> Predictor:
        return joint_layout(self._record.outcome(), self._mixture.models)[0]

    @property
    def _is_of_terms(self) -> bool:
        return isinstance(self._record.request.search, Subsets) and not self.importance.empty

    @property
    def _chosen(self) -> Any:
        return self._record.scores.labels.tolist()[self._record.scores.winner]


def weights_of(outcome: Outcome, criterion: str) -> pd.Series:
    search = outcome.request.search
    if isinstance(search, Subsets) and isinstance(outcome.likelihood, LeastSquares):
        return subset_weights(outcome, criterion, False).labelled(search.terms)
    listed = listed_in_full(outcome) if isinstance(search, Subsets) else outcome
    weights = pd.Series(listed_weights(listed, criterion), listed.scores.labels)
    return (
        weights.sort_values(ascending=False, kind="stable")
        if isinstance(search, Subsets)
        else weights
    )


def average(record: Record, outcome: Outcome, method: Any, progress: bool) -> Average:
    search, roles, is_plain = (
        outcome.request.search,
        outcome.encoding.dataset.roles,
        isinstance(outcome.likelihood, LeastSquares),
    )
    default = (
        "bic"
        if not is_plain
        else "jackknife"
        if roles.keys() & {"weights", "groups"}
        else "mallows"
    )
    method = one_of(
        default if method is None else method, "method", [*_METHODS, *INFORMATION_CRITERIA]
    )
    outcome.refuse_mixed_scales("average")
    refuse_unsound(outcome, method)
    if (
        isinstance(search, Subsets)
        and is_plain
        and not (method == "jackknife" and "groups" in roles)
    ):
        found = subset_weights(outcome, method, progress)
        weights, importance = found.labelled(search.terms), found.importance(search.terms)
        mixture, names = subset_mixture(outcome, found)
    else:
        listed = listed_in_full(outcome) if isinstance(search, Subsets) else outcome
        weights = pd.Series(listed_weights(listed, method), listed.scores.labels)
        mixture, names = listed_mixture(listed, weights.to_numpy())
        importance = defaultdict(float, dict.fromkeys(search.models[0].term_names, 0.0))
        for model, weight in zip(listed.scores.models, weights, strict=True):
            for term in model.term_names:
                importance[term] += weight
        weights = (
            weights.sort_values(ascending=False, kind="stable")
            if isinstance(search, Subsets)
            else weights
        )
    params = (
        pd.Series(mixture.shares @ mixture.coefficients, names).groupby(level=0, sort=False).sum()
    )
    return Average(
        method,
        weights.rename("weight"),
        params,
        pd.Series(importance, dtype=float, name="importance"),
        record,
        mixture,
    )
