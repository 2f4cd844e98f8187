"""Running a search over terms, for the data or for a simulated response."""

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from ..numerics.arrays import Floats, Ints, slices
from ..numerics.best_subsets import BestSubsets
from ..numerics.criteria import least, linear_cost
from ..numerics.family import FactoredProblem
from ..numerics.stepwise import walk
from ..numerics.terms import Subset, Terms
from ..progress import Advance, progress_bar
from .scoring import Responses, Scorer

METHODS = ("exhaustive", "forward", "backward", "stepwise")
MAX_EXHAUSTIVE_TERMS = 64
MAX_ENUMERATED = 2**16
_GREEDY = "method='forward', 'backward' or 'stepwise'"


def refuse_too_large(terms: Terms, criterion: str, cross_validates: bool) -> None:
    if len(terms) > MAX_EXHAUSTIVE_TERMS:
        raise ValueError(
            f"The exhaustive search takes at most {MAX_EXHAUSTIVE_TERMS} terms beyond keep, and the formula has "
            f"{len(terms):,}. Use {_GREEDY}."
        )
    if cross_validates and any(True for _ in itertools.islice(terms.subsets(), MAX_ENUMERATED, None)):
        raise ValueError(
            f"With {criterion} the exhaustive search must try every subset, and there are more than "
            f"{MAX_ENUMERATED:,}, which is the limit. Use {_GREEDY}, a lower max_terms, or a criterion such as 'bic'."
        )


class TermSearch:
    """`n_best=None` asks the exhaustive search for the best model of each size."""

    def __init__(self, factor: FactoredProblem, terms: Terms, scorer: Scorer, method: str, n_best: int | None) -> None:
        self.factor, self.terms, self.scorer, self.method, self.n_best = factor, terms, scorer, method, n_best
        self._whole = factor.chains([terms.model(tuple(range(len(terms))))])
        self.most_params = factor.n_params(self._whole)
        self._floor = float(factor.factorization.rss_floor(factor.factorization.response_norm))

    def whole_variance(self, responses: Responses) -> float:
        rss = responses.rss(self._whole[0])[:, 0]
        return float(self.scorer.largest_variance(self.most_params, rss * (rss > self._floor)))

    def listed(self, response: Responses, progress: bool) -> list[Subset]:
        """The best models, or the path to one."""
        if self.method != "exhaustive":
            return list(progress_bar(progress, f"{self.method} search", "steps", steps=self._walk(response)))
        if not self.scorer.cross_validates:
            search = BestSubsets(self.factor, self.terms, self.n_best, repeated=False)
            hint = " (the extra `fast`, numba, would speed this up)" if search.lacks_numba else ""
            with progress_bar(progress, f"exact search{hint}", "nodes") as bar:
                return self._bounded(search, response, bar.update)
        with progress_bar(progress, "cross-validating subsets", "models", len(self._subsets)) as bar:
            losses, n_params = self._enumerated(response, bar.update)
        sizes = np.array([len(subset) for subset in self._subsets])
        remaining, chosen = losses.copy(), []
        for place in range(self.n_best or self.terms.max_terms + 1):
            position = least(remaining if self.n_best else np.where(sizes[:, None] == place, losses, np.nan), n_params)[
                0
            ]
            if position >= 0:
                chosen.append(self._subsets[position])
                remaining[position] = np.nan
        return chosen

    @property
    def draws_at_once(self) -> int:
        """Enumeration scores many draws together; the other searches take them singly."""
        is_enumerated = self.method == "exhaustive" and self.scorer.cross_validates
        return min(250, 2**23 // len(self._subsets)) if is_enumerated else 8

    def winners(self, responses: Responses, advance: Advance) -> list[Subset]:
        if self.method != "exhaustive":
            return [list(self._walk(responses[draw]))[-1] for draw in range(len(responses))]
        if not self.scorer.cross_validates:
            return [self._bounded(self._repeated_search, responses[draw], advance)[0] for draw in range(len(responses))]
        return [self._subsets[position] for position in least(*self._enumerated(responses, advance))]

    @cached_property
    def _repeated_search(self) -> BestSubsets:
        return BestSubsets(self.factor, self.terms, n_best=1, repeated=True)

    @cached_property
    def _subsets(self) -> list[Subset]:
        return list(self.terms.subsets())

    def _bounded(self, search: BestSubsets, response: Responses, advance: Advance) -> list[Subset]:
        like = self.scorer.statistics(None, None, self.whole_variance(response))
        typical_rss = self.factor.factorization.response_norm**2 + like.nobs * np.nan_to_num(like.mallows_sigma2)
        cost = linear_cost(self.scorer.options.criterion, like, int(self.most_params[0]), typical_rss or 1.0)
        return search(response.coordinates[:, 0], response.outside_rss[0], cost, self._floor, advance)

    def _enumerated(self, responses: Responses, advance: Advance) -> tuple[Floats, Ints]:
        losses, n_params = [], []
        for part in slices(len(self._subsets), int(np.clip(2**22 // self.scorer.nobs, 8, 256))):
            chains = self.factor.chains([self.terms.model(subset) for subset in self._subsets[part]], self.terms.base)
            losses.append(self.scorer.validated_losses(self.factor, chains, responses))
            n_params.append(self.factor.n_params(chains))
            advance(part.stop - part.start)
        return np.vstack(losses), np.concatenate(n_params)

    def _walk(self, response: Responses) -> Iterator[Subset]:
        factor, scorer, variance = self.factor, self.scorer, self.whole_variance(response)

        def loss(subsets: Sequence[Subset], ranks: Ints, rss: Floats) -> Floats:
            if scorer.cross_validates:
                chains = factor.chains([self.terms.model(subset) for subset in subsets], self.terms.base)
                return scorer.validated_losses(factor, chains, response)[:, 0]
            rss = rss + response.outside_rss[0]
            return scorer.losses(
                scorer.statistics(ranks + factor.factorization.absorbed_rank, rss * (rss > self._floor), variance)
            )

        return walk(factor, self.terms, self.method, response.coordinates[:, 0], loss)
