"""Subsets of terms under least squares, all from the triangle of the whole formula."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..numerics.arrays import Floats, Ints, is_nested, slices, sums_by
from ..numerics.best_subsets import BestSubsets
from ..numerics.criteria import QUANTITIES, linear_cost
from ..numerics.moves import after_moves
from ..numerics.subsets import Subset
from ..numerics.validation import validate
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
            chains = triangle.chains([self.terms.model(subset) for subset in subsets[part]], self.terms.base)
            n_params.append(triangle.n_params(chains))
            rss += map(triangle.rss, chains)
            errors += [validate(triangle, chains, self.criterion).errors[:, 0]] if self._cross_validates else []
        return self._moves(np.concatenate(n_params), np.concatenate(rss), list(map(len, subsets)), errors)

    def moves(self, subset: Subset, drops: Sequence[int], adds: Sequence[int], last: Moves | None) -> Moves:
        if self._cross_validates:
            return self.score(neighbours(subset, drops, adds))
        triangle, terms = self.triangle, self.terms
        held = triangle.locate(terms.model(subset))
        span = last.state if last else triangle.span(terms.model(subset))
        spanned = {*span.kept, *span.aliased}
        span = span.minus(list(spanned.difference(held))).plus([c for c in dict.fromkeys(held) if c not in spanned])
        holders = np.bincount(held, minlength=len(triangle.scales))  # a column stays while any term has it
        leaving = [[c for c in triangle.locate(terms.columns[term]) if holders[c] == 1] for term in drops]
        coming = [[c for c in triangle.locate(terms.columns[term]) if not holders[c]] for term in adds]
        ranks, rss = after_moves(span, triangle.response, leaving, coming)
        sizes = len(subset) + np.repeat([0, -1, 1], [1, len(drops), len(adds)])
        return self._moves(ranks + triangle.absorbed_rank, rss * (rss > self._rss_floor), sizes, [], span)

    def best(self, n_best: int | None, advance: Advance) -> list[Subset] | None:
        if self._cross_validates:
            return None
        triangle, like = self.triangle, self.statistics
        typical_rss = triangle.response_norm**2 + like.nobs * np.nan_to_num(like.mallows_sigma2)
        cost = linear_cost(self.criterion, like, triangle.absorbed_rank + len(self.terms.whole), typical_rss or 1.0)
        search = BestSubsets(triangle, self.terms, n_best, self.is_repeated)
        return search(triangle.response, cost, self._rss_floor, advance)

    def floors(self, subsets: Sequence[Subset]) -> list[Floats]:
        """For the criteria that cross-validate.

        With e the residuals of a superset and H the hat matrix of a subset, the held-out residuals r of the subset have
        sum e'(I - H)r = e'e over the groups. So |r|^2 >= (e'e)^2 / sum |(I - H)e|^2, and H is at least that of the
        terms fixed, while H^2 is at most H times the largest eigenvalue of the superset's.
        """
        triangle, terms, effects = self.triangle, self.terms, self.triangle.design.effects
        groups = triangle.design.groups if self.criterion == "group_cv" else None
        absorbed = effects.leverages(effects.dummies(slice(None))) if effects else np.zeros(triangle.nobs)
        if effects and groups is not None and is_nested(effects.positions[:, 0], groups):
            absorbed = absorbed - np.square(effects.values[:, : effects.n_first]).sum(axis=1)
        floors = []
        for subset in subsets:
            span, columns = triangle.span(model := terms.model(subset)), triangle.locate(model)
            block = triangle.rows.times(np.vstack([triangle.orthonormalizer(span), triangle.residualizer(span)]))
            basis, residuals = block[:-1], block[-1]
            rss, traces, scores = (
                residuals @ residuals,
                absorbed + np.einsum("ij,ij->j", basis, basis),
                basis * residuals,
            )
            if groups is not None:
                traces, scores = np.bincount(groups, traces), sums_by(groups, scores.T).T
            gains = 2 - np.minimum(traces, 1)
            taken = np.cumsum([0 if groups is not None else absorbed * residuals**2 @ gains, *(scores**2 @ gains)])
            kept = set(span.kept)
            ranks = np.cumsum([0, *(column in kept and not kept.remove(column) for column in columns)])  # type: ignore[func-returns-value]
            widths = np.cumsum([len(terms.base), *(len(terms.columns[term]) for term in subset)])
            shares = np.maximum(1 - taken[ranks[widths]] / max(rss, 1e-300), 1e-6)
            floors.append(rss * (rss > self._rss_floor) / shares / triangle.nobs)
        return floors

    @property
    def _rss_floor(self) -> float:
        return float(self.triangle.rss_floor(self.triangle.response_norm))

    def _moves(self, n_params: Ints, rss: Floats, sizes: object, errors: list[Floats], state: object = None) -> Moves:
        validated = {self.criterion: np.concatenate(errors) * (rss > 0)} if errors else {}
        losses = self.statistics.losses(
            self.criterion, n_params=n_params, deviance=rss, n_terms=np.asarray(sizes), **validated
        )
        return Moves(n_params, rss, losses, state)
