"""Scoring subsets of terms by least squares, from one triangle."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ...criteria.table import QUANTITIES, linear_cost
from ...likelihoods.base import Candidates
from ...likelihoods.least_squares import LeastSquares
from ...linalg.arrays import Floats, Ints, slices
from ...linalg.design import Columns, union
from ...linalg.span import Span
from ...linalg.triangle import Chain, Triangle
from ...linalg.validation import validate
from ...parallel import Advance
from .columns import BestSubsets, Change, Subset, TermColumns
from .moves import (
    group_cv_lower_bounds,
    loocv_lower_bounds,
    pair_rss_bounds,
    rss_after_moves,
    rss_after_replacements,
)
from .scorers import FIT_OVERHEAD, SubsetScorer, SubsetScores

_SUBSETS_AT_ONCE = 64
# Past this many entries, building the columns of every size takes longer than a new triangle.
_MOST_SHARED_ENTRIES = 2**19


@dataclass(frozen=True)
class LeastSquaresScorer(SubsetScorer):
    """It reads the rows only for the criteria that cross-validate."""

    is_repeated: bool = False  # so compiling the exact search pays even where it is small

    @classmethod
    def of(
        cls, likelihood: LeastSquares, triangle: Triangle, terms: TermColumns, criterion: str
    ) -> "LeastSquaresScorer":
        ends = [terms.base, terms.columns_of(terms.largest)]
        measures = likelihood.measure(Candidates(triangle.design, ends, triangle=triangle))
        common = likelihood.statistics(triangle.nobs, triangle.design.log_det, measures)
        return cls(terms, criterion, replace(common, **terms.n_searched), triangle)

    def work(self, n_columns: int) -> float:
        if self._cross_validates:
            return super().work(n_columns)
        return FIT_OVERHEAD + 4 * len(self.triangle.matrix) * n_columns**2

    def score(self, subsets: Sequence[Subset]) -> SubsetScores:
        n_params = []
        rss: list[Floats] = []
        errors = []
        for part in slices(len(subsets), _SUBSETS_AT_ONCE):
            models = [self.terms.columns_of(subset) for subset in subsets[part]]
            triangle = self._triangle_for(models)
            chains = triangle.chains(models, self.terms.base)
            n_params.append(triangle.n_params(chains))
            rss += map(triangle.rss, chains)
            if self._cross_validates:
                errors.append(validate(triangle, chains, self.criterion).errors[:, 0])
        counts = self.terms.counts(subsets)
        return self._moves(np.concatenate(n_params), np.concatenate(rss), counts, errors)

    def moves(
        self, subset: Subset, drops: Sequence[int], adds: Sequence[int], last: SubsetScores | None
    ) -> SubsetScores:
        if self._cross_validates:
            return super().moves(subset, drops, adds, last)
        triangle = self.triangle
        held = triangle.locate(self.terms.columns_of(subset))
        span = _updated(last.state, held) if last else triangle.span(self.terms.columns_of(subset))
        holders = Counter(held)  # a column stays while any term has it
        leaving = [[c for c in self._located[one] if holders[c] == 1] for one in drops]
        coming = [[c for c in self._located[one] if holders[c] == 0] for one in adds]
        ranks, rss = rss_after_moves(span, triangle.response, leaving, coming)

        moved = [self.terms.term_of(one) for one in (*drops, *adds)]
        steps = [0] + [-1] * len(drops) + [1] * len(adds)
        counts = self.terms.counts_after(subset, [-1, *moved], steps)
        rss = rss * (rss > self._rss_floor)
        return replace(self._moves(ranks + triangle.absorbed_rank, rss, counts, []), state=span)

    def after_changes(self, subset: Subset, changes: Sequence[Change]) -> SubsetScores:
        """The figures after each of some changes, for a criterion that does not cross-validate.

        It takes little longer than one `score`, but keeps fewer digits where the columns that a
        change adds are nearly dependent.
        """
        triangle = self.triangle
        model = self.terms.columns_of(subset)
        holders = Counter(triangle.locate(model))
        leaving: list[list[int]] = [[]]
        drop_for = {}
        for term, alternative in self.terms.held(subset).items():
            drop_for[term] = len(leaving)
            leaving.append([c for c in self._located[alternative] if holders[c] == 1])
        replacements = []
        steps = []
        for term, new in changes:
            coming = self._located[new] if new is not None else []
            replacements.append((drop_for.get(term, 0), coming))
            steps.append((new is not None) - (term in drop_for))

        span = triangle.span(model)
        ranks, rss = rss_after_replacements(span, triangle.response, leaving, replacements)
        counts = self.terms.counts_after(subset, [term for term, _ in changes], steps)
        rss = rss * (rss > self._rss_floor)
        return self._moves(ranks + triangle.absorbed_rank, rss, counts, [])

    def best(self, n_best: int | None, advance: Advance) -> list[Subset]:
        triangle = self.triangle
        like = self.statistics
        typical_rss = triangle.response_norm**2 + like.nobs * np.nan_to_num(like.mallows_sigma2)
        most_params = triangle.absorbed_rank + len(self.terms.whole)
        cost = linear_cost(self.criterion, like, most_params, typical_rss or 1.0)
        search = BestSubsets(triangle, self.terms, n_best, self.is_repeated)
        return search(triangle.response, cost, self._rss_floor, advance)

    @property
    def has_kernel(self) -> bool:
        """The kernel needs a loss that depends on just the RSS, the rank and the count of terms."""
        counts_interactions = self.criterion == "ehqic" and self.terms.interactions
        return not (self._cross_validates or self.terms.has_sizes or counts_interactions)

    def lower_bounds(self, subsets: Sequence[Subset]) -> list[Floats]:
        if self._cross_validates:
            return [self._held_out_bounds(subset) for subset in subsets]
        n_params = []
        rss = []
        for subset in subsets:
            chain, ranks = self._ranks_of_prefixes(subset)
            n_params.append(ranks + self.triangle.absorbed_rank)
            rss.append(np.repeat(self.triangle.rss(chain), len(ranks)))
        best_case = replace(
            self.statistics, n_params=np.concatenate(n_params), deviance=np.concatenate(rss)
        )
        return self._bounds_from(best_case, subsets)

    def pair_lower_bounds(
        self, subset: Subset, firsts: Sequence[int], seconds: Sequence[int]
    ) -> Floats:
        triangle = self.triangle
        ranks, rss = pair_rss_bounds(
            triangle.span(self.terms.columns_of(subset)),
            triangle.response,
            [self._located[term] for term in firsts],
            [self._located[term] for term in seconds],
        )
        rss *= rss > triangle.rss_floor(np.inf)
        if self._cross_validates:
            return rss / triangle.nobs
        is_interaction = np.isin(np.arange(len(self.terms)), list(self.terms.interactions))
        counts = self.terms.counts([subset])
        counts["n_terms"] = counts["n_terms"] + 2
        added = np.add.outer(is_interaction[firsts], is_interaction[seconds], dtype=int)
        counts["n_interactions"] = counts["n_interactions"] + added
        return self._moves(ranks + triangle.absorbed_rank, rss, counts, []).losses

    @property
    def _cross_validates(self) -> bool:
        return QUANTITIES[self.criterion].cross_validated

    @property
    def _rss_floor(self) -> float:
        return float(self.triangle.rss_floor(self.triangle.response_norm))

    @cached_property
    def _located(self) -> list[list[int]]:
        """The places in the triangle of each alternative's columns."""
        return [self.triangle.locate(columns) for columns in self.terms.columns]

    def _triangle_for(self, models: Sequence[Columns]) -> Triangle:
        triangle = self.triangle
        is_large = triangle.nobs * triangle.rows.width > _MOST_SHARED_ENTRIES
        if self._cross_validates and self.terms.has_sizes and is_large:
            return Triangle.of(triangle.design, union(models))
        return triangle

    def _ranks_of_prefixes(self, subset: Subset) -> tuple[Chain, Ints]:
        """A subset's chain, and the rank of the base with none, one and so on of its members."""
        terms = self.terms
        (chain,) = self.triangle.chains([terms.columns_of(subset)], terms.base)
        columns = self.triangle.locate(terms.columns_of(subset))
        widths = np.cumsum([len(terms.base), *(len(terms.columns[one]) for one in subset)])
        return chain, np.searchsorted([columns.index(kept) for kept in chain.span.kept], widths)

    def _held_out_bounds(self, subset: Subset) -> Floats:
        chain, ranks = self._ranks_of_prefixes(subset)
        if self.triangle.rss(chain)[0] == 0:
            return np.zeros(len(ranks))
        groups = self.triangle.design.groups
        if self.criterion == "group_cv" and groups is not None:
            bounds = group_cv_lower_bounds(self.triangle, chain.span, chain.base_rank, groups)
        else:
            bounds = loocv_lower_bounds(self.triangle, chain.span, chain.base_rank)
        return bounds[ranks - chain.base_rank]

    def _moves(
        self, n_params: Ints, rss: Floats, counts: dict[str, Any], errors: list[Floats]
    ) -> SubsetScores:
        figures = {"n_params": n_params, "deviance": rss, **counts}
        if errors:
            figures[self.criterion] = np.concatenate(errors) * (rss > 0)
        return SubsetScores(n_params, rss, self.statistics.losses(self.criterion, **figures))


def _updated(span: Span, columns: list[int]) -> Span:
    """The span of some columns, from that of nearly the same ones."""
    spanned = {*span.kept, *span.aliased}
    smaller = span.minus(list(spanned.difference(columns)))
    return smaller.plus([column for column in dict.fromkeys(columns) if column not in spanned])
