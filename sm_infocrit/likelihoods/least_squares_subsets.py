"""Subsets of terms under least squares, all from the triangle of the whole formula."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..numerics.arrays import Floats, Ints, slices
from ..numerics.best_subsets import BestSubsets
from ..numerics.criteria import QUANTITIES, linear_cost
from ..numerics.group_sweeps import GroupSweeps
from ..numerics.moves import after_moves, validated_after_moves
from ..numerics.pairs import after_pairs
from ..numerics.subsets import Subset
from ..numerics.validation import validate
from ..numerics.validation_floors import floors_by_group, floors_by_row
from ..progress import Advance
from .base import Moves, SubsetScorer, neighbours


@dataclass(frozen=True)
class LeastSquaresScorer(SubsetScorer):
    is_repeated: bool = False  # so compiling the exact search pays even where it is small

    @property
    def _cross_validates(self) -> bool:
        return QUANTITIES[self.criterion].cross_validated

    def score(self, subsets: Sequence[Subset]) -> Moves:
        triangle, n_params, rss, errors = self.triangle, [], list[Floats](), list[Floats]()
        for part in slices(len(subsets), 64):
            chains = triangle.chains(
                [self.terms.model(subset) for subset in subsets[part]], self.terms.base
            )
            n_params.append(triangle.n_params(chains))
            rss += map(triangle.rss, chains)
            errors += (
                [validate(triangle, chains, self.criterion).errors[:, 0]]
                if self._cross_validates
                else []
            )
        return self._moves(
            np.concatenate(n_params), np.concatenate(rss), list(map(len, subsets)), errors
        )

    def moves(
        self, subset: Subset, drops: Sequence[int], adds: Sequence[int], last: Moves | None
    ) -> Moves:
        triangle, terms = self.triangle, self.terms
        held = triangle.locate(terms.model(subset))
        span = last.state if last else triangle.span(terms.model(subset))
        spanned = {*span.kept, *span.aliased}
        span = span.minus(list(spanned.difference(held))).plus(
            [c for c in dict.fromkeys(held) if c not in spanned]
        )
        holders = np.bincount(
            held, minlength=len(triangle.scales)
        )  # a column stays while any term has it
        leaving = [
            [c for c in triangle.locate(terms.columns[term]) if holders[c] == 1] for term in drops
        ]
        coming = [
            [c for c in triangle.locate(terms.columns[term]) if not holders[c]] for term in adds
        ]
        ranks, rss = after_moves(span, triangle.response, leaving, coming)
        sizes = len(subset) + np.repeat([0, -1, 1], [1, len(drops), len(adds)])
        errors = []
        if self._cross_validates:
            groups = triangle.design.groups if self.criterion == "group_cv" else None
            units = np.arange(triangle.nobs) if groups is None else groups
            sums = validated_after_moves(triangle, span, units, leaving, coming)
            losses = self.score([subset]).losses * sums / (sums[0] or np.nan)
            if len(unsure := np.flatnonzero(np.isnan(losses)).tolist()):
                reached = neighbours(subset, drops, adds)
                losses[unsure] = self.score([reached[move] for move in unsure]).losses
            errors = [losses]
        return self._moves(
            ranks + triangle.absorbed_rank, rss * (rss > self._rss_floor), sizes, errors, span
        )

    def best(self, n_best: int | None, advance: Advance) -> list[Subset] | None:
        if self._cross_validates:
            return None
        triangle, like = self.triangle, self.statistics
        typical_rss = triangle.response_norm**2 + like.nobs * np.nan_to_num(like.mallows_sigma2)
        cost = linear_cost(
            self.criterion, like, triangle.absorbed_rank + len(self.terms.whole), typical_rss or 1.0
        )
        search = BestSubsets(triangle, self.terms, n_best, self.is_repeated)
        return search(triangle.response, cost, self._rss_floor, advance)

    def floors(self, subsets: Sequence[Subset]) -> list[Floats]:
        """For the criteria that cross-validate."""
        triangle, terms, groups, floors = self.triangle, self.terms, self.triangle.design.groups, []
        for subset in subsets:
            (chain,) = triangle.chains([terms.model(subset)], terms.base)
            span, columns = chain.span, triangle.locate(terms.model(subset))
            if self.criterion == "group_cv" and groups is not None:
                by_rank = floors_by_group(triangle, span, chain.base_rank, groups)
            else:
                by_rank = floors_by_row(triangle, span, chain.base_rank)
            widths = np.cumsum([len(terms.base), *(len(terms.columns[term]) for term in subset)])
            ranks = np.searchsorted([columns.index(column) for column in span.kept], widths)
            floors.append(by_rank[ranks - chain.base_rank] * (triangle.rss(chain)[0] > 0))
        return floors

    def tails(self) -> GroupSweeps | None:
        groups = self.triangle.design.groups if self.criterion == "group_cv" else None
        return None if groups is None else GroupSweeps.of(self.triangle, self.terms, groups)

    def pair_floors(self, subset: Subset, firsts: Sequence[int], seconds: Sequence[int]) -> Floats:
        triangle, terms = self.triangle, self.terms
        columns = (
            [triangle.locate(terms.columns[term]) for term in side] for side in (firsts, seconds)
        )
        ranks, rss = after_pairs(triangle.span(terms.model(subset)), triangle.response, *columns)
        rss *= rss > triangle.rss_floor(np.inf)
        if self._cross_validates:
            return rss / triangle.nobs
        return self._moves(ranks + triangle.absorbed_rank, rss, len(subset) + 2, []).losses

    @property
    def _rss_floor(self) -> float:
        return float(self.triangle.rss_floor(self.triangle.response_norm))

    def _moves(
        self, n_params: Ints, rss: Floats, sizes: object, errors: list[Floats], state: object = None
    ) -> Moves:
        validated = {self.criterion: np.concatenate(errors) * (rss > 0)} if errors else {}
        losses = self.statistics.losses(
            self.criterion, n_params=n_params, deviance=rss, n_terms=np.asarray(sizes), **validated
        )
        return Moves(n_params, rss, losses, state)
