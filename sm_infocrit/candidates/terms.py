"""Candidates found by a search over a formula's terms."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..formulas.sample import Sample
from ..formulas.snapshot import Snapshot
from ..formulas.syntax import Model
from ..numerics.criteria import QUANTITIES
from ..numerics.factorization import Columns
from ..numerics.family import FactoredProblem, Family
from ..numerics.terms import Subset
from .base import Judge
from .formulas import FormulaCandidates, Request, problem_of
from .options import Options
from .scoring import Responses, Scorer
from .term_search import TermSearch, refuse_too_large
from .term_space import TermSpace


@dataclass(frozen=True)
class Plan:
    formula: str
    keep: Any
    method: str
    max_terms: int | None
    n_best: int | None  # None: the best of each size


class TermCandidates(FormulaCandidates):
    """The models that a search lists. They share the factor of the whole formula."""

    def __init__(self, snapshot: Snapshot, sample: Sample, options: Options, plan: Plan, subsets: list[Subset]) -> None:
        super().__init__(snapshot, sample, options, pd.Index([]), [])
        self.plan, self.space = plan, TermSpace.of(plan.formula, plan.keep)
        self.list_models(subsets)

    def list_models(self, subsets: list[Subset]) -> None:
        self.subsets, self.models = subsets, [self.space.model(subset) for subset in subsets]
        self.formulas = [model.formula for model in self.models]
        self.labels = pd.Index(self.formulas, name="formula")

    def parsed_models(self) -> list[Model]:
        return self.space.extremes

    @cached_property
    def search(self) -> TermSearch:
        design, plan, options = self.design, self.plan, self.options
        self.space.refuse_recoding(design)
        problem, absorbed = problem_of(design, self.sample, set(design.columns(self.space.model(()))))
        terms = self.space.terms(design, absorbed, plan.max_terms)
        if plan.method == "exhaustive":
            refuse_too_large(terms, options.criterion, QUANTITIES[options.criterion].cross_validated)
        whole = terms.model(tuple(range(len(terms))))
        factor = problem.factor(whole)
        has_constant = factor.has_constant(terms.base)
        total_variance = factor.total_variance(has_constant) if has_constant == factor.has_constant(whole) else np.nan
        return TermSearch(
            factor, terms, Scorer(options, problem.nobs, self.log_det, total_variance), plan.method, plan.n_best
        )

    @property
    def observed(self) -> Responses:
        return Responses(self.search.factor.factorization.response[:, None], np.zeros(1))

    @cached_property
    def scorer(self) -> Scorer:
        return self.search.scorer

    @property
    def largest_variance(self) -> float:
        return self.search.whole_variance(self.observed)

    @property
    def barred_from_base(self) -> dict[int, int]:
        """The search could have dropped any free term, so none joins the base."""
        return self.search.factor.positions

    def _build_family(self) -> Family:
        factor, terms = self.search.factor, self.search.terms
        return Family(factor.problem, [terms.model(subset) for subset in self.subsets], terms.base, factor)

    def preferred(self, criterion: str) -> int:
        if self.plan.method == "exhaustive":
            return super().preferred(criterion)
        return -1 if np.isnan(self.columns[criterion][-1]) else len(self.labels) - 1

    @property
    def draws_at_once(self) -> int:
        return self.search.draws_at_once

    def judge(self, factor: FactoredProblem) -> Judge:
        return TermSearch(factor, self.search.terms, self.scorer, self.plan.method, n_best=1).winners

    def columns_of(self, key: Any) -> Columns:
        return self.search.terms.model(key)

    def frequencies(self, wins: dict[Any, int]) -> pd.Series:
        """The models that won, most often first, and then the rest of the table."""
        counts = dict.fromkeys(self.formulas, 0)
        for subset, count in wins.items():
            counts[self.space.label(subset)] = counts.get(self.space.label(subset), 0) + count
        shares = pd.Series(counts, name="frequency").rename_axis("formula") / sum(wins.values())
        return shares.sort_values(ascending=False, kind="stable")


def term_candidates(plan: Plan, request: Request, progress: bool) -> TermCandidates:
    space = TermSpace.of(plan.formula, plan.keep)
    kept = [":".join(term) for term in space.model(()).terms if term]
    snapshot, sample, options, design = request.prepare(space.extremes)
    candidates = TermCandidates(snapshot, sample, options, replace(plan, keep=kept), [])
    candidates.design = design
    search = candidates.search
    if plan.method in ("backward", "stepwise") and search.most_params[0] >= sample.nobs:
        raise ValueError(
            f"The {plan.method} search starts from the whole formula, which has at least as many columns as the "
            f"{sample.nobs:,} rows. Use method='forward'."
        )
    # If no model has a value, the smallest stands in, and the selection's error says what the criterion needs.
    candidates.list_models(search.listed(candidates.observed, progress) or [()])
    return candidates
