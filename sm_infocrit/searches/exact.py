"""The exact search for any likelihood and criterion: a branch and bound on the floors that the scorer gives.

A node is a model with its first few terms fixed, and stands for its subsets that have those. Child j drops term j and
fixes those before it. The terms that matter most come first, so that the largest subtrees are the likeliest to be cut.
"""

from collections.abc import Iterable
from itertools import islice

import numpy as np

from ..likelihoods.base import SubsetScorer
from ..numerics.criteria import least
from ..numerics.subsets import Subset
from ..progress import Advance
from .greedy import eliminations

_FEW_SUBSETS = 64
_BATCH = 64


class _Leaders:
    """The best models so far: `n_best` of them, or with None the best of each size."""

    def __init__(self, scorer: SubsetScorer, n_best: int | None) -> None:
        self._scorer, self._n_best = scorer, n_best
        self._found: dict[Subset, tuple[float, int]] = {}
        self.to_beat = np.full(len(scorer.terms) + 1, -np.inf)  # by size
        self.to_beat[: scorer.terms.max_terms + 1] = np.inf

    def offer(self, subsets: Iterable[Subset]) -> None:
        new = [own for own in dict.fromkeys(tuple(sorted(subset)) for subset in subsets) if own not in self._found]
        if not new:
            return
        moves, most = self._scorer.score(new), self._scorer.terms.max_terms
        for subset, loss, n_params in zip(new, moves.losses.tolist(), moves.n_params.tolist(), strict=True):
            if loss <= self.to_beat[len(subset)] and len(subset) <= most:
                self._found[subset] = loss, n_params
                if self._n_best is None:
                    self.to_beat[len(subset)] = _with_ties(loss)
        if self._n_best and len(self._found) >= self._n_best:
            self.to_beat[: most + 1] = limit = _with_ties(sorted(self._found.values())[self._n_best - 1][0])
            self._found = {subset: found for subset, found in self._found.items() if found[0] <= limit}

    def best(self) -> list[Subset]:
        subsets, chosen = sorted(self._found, key=lambda subset: (len(subset), subset)), []
        losses, n_params = np.reshape([self._found[subset] for subset in subsets], (-1, 2)).T
        sizes = np.array([len(subset) for subset in subsets])
        for place in range((self._n_best or self._scorer.terms.max_terms + 1) if subsets else 0):
            position = least(np.where(bool(self._n_best) | (sizes == place), losses, np.nan)[:, None], n_params)[0]
            if position >= 0:
                chosen.append(subsets[position])
                losses[position] = np.nan
        return chosen


def _with_ties(loss: float) -> float:
    return loss + 1e-9 * abs(loss) if np.isfinite(loss) else loss


def best_subsets(scorer: SubsetScorer, n_best: int | None, advance: Advance) -> list[Subset]:
    """Best first, or with `n_best=None` the best of each size."""
    if len(scorer.terms) > scorer.most_exact:
        raise ValueError(
            f"The exhaustive search takes at most {scorer.most_exact} terms beyond keep, and the formula has "
            f"{len(scorer.terms):,}. Use method='forward', 'backward' or 'stepwise'."
        )
    if (found := scorer.best(n_best, advance)) is not None:
        return found
    leaders = _Leaders(scorer, n_best)
    if len(few := list(islice(scorer.terms.subsets(), _FEW_SUBSETS + 1))) <= _FEW_SUBSETS:
        leaders.offer(few)
    else:
        _branch_and_bound(scorer, leaders, advance)
    return leaders.best()


def _branch_and_bound(scorer: SubsetScorer, leaders: _Leaders, advance: Advance) -> None:
    terms, to_beat = scorer.terms, leaders.to_beat
    path = [subset for subset, _ in eliminations(scorer, tuple(range(len(terms))))]
    leaders.offer(path)
    order = tuple(dict.fromkeys(term for subset in reversed(path) for term in subset))
    stack: list[tuple[float, Subset, int]] = [(-np.inf, order, 0)]
    while stack:
        nodes, stack[-_BATCH:] = stack[-_BATCH:], []
        nodes = [(floor, s, n_fixed) for floor, s, n_fixed in nodes if floor <= to_beat[n_fixed : len(s) + 1].max()]
        floors = scorer.floors([subset for _, subset, _ in nodes]) if nodes else []
        leaders.offer(
            s
            for (_, s, _), own in zip(nodes, floors, strict=True)
            if not own[-1] > to_beat[len(s)] and len(s) <= terms.max_terms
        )
        for (_, subset, n_fixed), own in zip(nodes, floors, strict=True):
            for j in range(n_fixed, min(len(subset), terms.max_terms + 1)):
                if (floor := np.fmax(own[j], -np.inf)) <= to_beat[j : len(subset)].max():
                    later = subset[j + 1 :] if j < terms.max_terms else ()
                    stack.append((floor, (*subset[:j], *(t for t in later if subset[j] not in terms.margins[t])), j))
        advance(len(nodes))
