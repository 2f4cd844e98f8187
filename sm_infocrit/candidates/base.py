"""What every set of candidates can do: its table, its winner, its fits, and the same choice for other responses."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..formulas.sample import Sample
from ..formulas.snapshot import Snapshot
from ..formulas.syntax import Model
from ..numerics.arrays import Floats
from ..numerics.criteria import QUANTITIES, least
from ..numerics.factorization import Columns
from ..numerics.family import FactoredProblem, Family, union
from ..numerics.leave_one_out import CrossValidation
from ..progress import Advance
from .options import Options
from .scoring import Responses, Scorer

# For each response the candidate that wins, as a key that `columns_of` and `frequencies` understand.
Judge = Callable[[Responses, Advance], list[Any]]


class Candidates(ABC):
    """Everything but the four attributes below is derived, and is rebuilt on first use after unpickling."""

    def __init__(self, snapshot: Snapshot, sample: Sample, options: Options, labels: pd.Index) -> None:
        self.snapshot, self.sample, self.options, self.labels = snapshot, sample, options, labels

    @abstractmethod
    def _build_family(self) -> Family: ...

    @abstractmethod
    def fit(self, position: int) -> Any:
        """The statsmodels result, checked against the table."""

    @abstractmethod
    def named_columns(self, position: int) -> list[tuple[int, str]]:
        """The number and the name of each of a candidate's columns."""

    @abstractmethod
    def parsed_models(self) -> list[Model]:
        """The formulas behind the candidates, where there are any."""

    @cached_property
    def family(self) -> Family:
        return self._build_family()

    @property
    def log_det(self) -> float:
        return 0.0 if self.sample.weights is None else -float(np.log(self.sample.weights).sum())

    @property
    def barred_from_base(self) -> Collection[int]:
        return ()

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.options, self.family.problem.nobs, self.log_det, self.family.total_variance())

    @property
    def largest_variance(self) -> float:
        return float(self.scorer.largest_variance(self.family.n_params, self.family.rss))

    @cached_property
    def validations(self) -> dict[str, CrossValidation]:
        names = ["loocv"] if self.sample.groups is None else ["loocv", "group_cv"]
        results = {name: self.family.cross_validate(name) for name in names}
        if any((result.culprits >= 0).any() for result in results.values()):
            wider = self.family.with_spanned_base(self.barred_from_base)
            if wider is not self.family:
                self.family = wider
                results = {name: wider.cross_validate(name) for name in names}
        return results

    @cached_property
    def columns(self) -> dict[str, Any]:
        """The columns of the table."""
        errors = {name: result.errors for name, result in self.validations.items()}
        statistics = self.scorer.statistics(self.family.n_params, self.family.rss, self.largest_variance)
        statistics = replace(statistics, loo_errors=errors["loocv"], group_errors=errors.get("group_cv"))
        return {
            name: q.formula(statistics) for name, q in QUANTITIES.items() if not q.cross_validated or name in errors
        }

    def preferred(self, criterion: str) -> int:
        """The position of the candidate that a criterion prefers; -1 if none has a value."""
        return int(least(QUANTITIES[criterion].loss(self.columns[criterion])[:, None], self.columns["n_params"])[0])

    def whiten(self, values: Floats) -> Floats:
        """Values of the response, as the family's problem holds them."""
        return values

    def joint_factor(self, mean: Floats | None) -> FactoredProblem:
        """One factor of all the columns that a selection may use, with `mean` for the response if given."""
        problem = self.family.problem
        if mean is None and len(self.family.parts) == 1:
            return self.family.factors[0]
        columns = union([tuple(factor.positions) for factor, _ in self.family.parts])
        return (problem if mean is None else replace(problem, response=self.whiten(mean))).factor(columns)

    @property
    def draws_at_once(self) -> int:
        return min(2000, 2**20 // len(self.labels))

    def judge(self, factor: FactoredProblem) -> Judge:
        if self.scorer.cross_validates:
            _ = self.validations  # settles the base
        family, scorer = self.family, self.scorer
        chains = family.parts[0][1] if factor is family.factors[0] else factor.chains(family.models, family.base)

        def choose(responses: Responses, advance: Advance) -> list[Any]:
            if scorer.cross_validates:
                losses = scorer.validated_losses(factor, chains, responses)
            else:
                rss = np.vstack([responses.rss(chain) for chain in chains])
                losses = scorer.losses(
                    scorer.statistics(family.n_params[:, None], rss, scorer.largest_variance(family.n_params, rss))
                )
            return least(losses, family.n_params).tolist()

        return choose

    def columns_of(self, key: Any) -> Columns:
        return self.family.models[key]

    def frequencies(self, wins: dict[Any, int]) -> pd.Series:
        counts = np.zeros(len(self.labels))
        counts[list(wins)] = list(wins.values())
        return pd.Series(counts / counts.sum(), self.labels, name="frequency")
