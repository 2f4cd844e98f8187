"""The greedy and the exact ways to search subsets, for any likelihood and criterion."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import compress, islice, takewhile

import numpy as np

from ..criteria.table import least
from ..likelihoods.base import Moves, SubsetScorer, neighbours
from ..linalg.arrays import Floats, slices
from ..linalg.lower_bounds import GroupSweeps
from ..linalg.subsets import Subset, Terms
from ..parallel import Advance

_FEW_SUBSETS = 64
_BATCH = 64


def greedy_path(scorer: SubsetScorer, method: str) -> Iterator[Subset]:
    """The models visited."""
    start: Subset = () if method == "forward" else tuple(range(len(scorer.terms)))
    if method != "forward" and scorer.criterion == "ebic":
        # Its penalty falls again near the whole formula, where the first step would seem the last worth taking.
        path, losses = zip(*eliminations(scorer, start), strict=True)
        allowed = np.where(
            [len(subset) <= scorer.terms.max_terms for subset in path], losses, np.nan
        )
        last = int(least(allowed[:, None], np.array([len(subset) for subset in path]))[0])
        yield from path[:last]
        start = path[last]
    yield from _walk(scorer, method, start)


def eliminations(scorer: SubsetScorer, subset: Subset) -> Iterator[tuple[Subset, float]]:
    """The best drop at each step, down to no terms, with each model's loss."""
    moves = None
    while True:
        drops = scorer.terms.droppable(subset)
        moves = scorer.moves(subset, drops, [], moves)
        yield subset, moves.losses[0]
        if not drops:
            return
        move = int(least(moves.losses[1:, None], moves.n_params[1:])[0])
        subset = neighbours(subset, drops, [])[
            1 + move if move >= 0 else _cheapest_drop(moves, len(drops))
        ]


def _walk(scorer: SubsetScorer, method: str, subset: Subset) -> Iterator[Subset]:
    """Above `max_terms` it drops terms whether or not that helps."""
    terms, visited, moves = scorer.terms, set(), None
    while True:
        yield subset
        visited.add(frozenset(subset))
        drops = terms.droppable(subset) if method != "forward" else []
        adds = (
            terms.addable(subset) if method != "backward" and len(subset) < terms.max_terms else []
        )
        adds = [term for term in adds if frozenset((*subset, term)) not in visited]
        moves, reached = scorer.moves(subset, drops, adds, moves), neighbours(subset, drops, adds)
        losses, is_idle = moves.losses.copy(), moves.n_params == moves.n_params[0]
        idle_drops = [move for move in range(1, len(drops) + 1) if is_idle[move]]
        losses[1:][is_idle[1:]] = np.nan
        losses[
            [move for move in range(1, len(drops) + 1) if frozenset(reached[move]) in visited]
        ] = np.nan
        if len(subset) > terms.max_terms:
            losses[0] = np.nan
        move = int(least(losses[:, None], moves.n_params)[0])
        # As in R, a term that adds no rank goes first; but one inside a wider term waits for that to be judged.
        if urgent := [
            m for m in idle_drops if move <= 0 or not _is_inside_wider(terms, drops[m - 1], subset)
        ]:
            move = urgent[-1]
        elif (
            move < 0 and drops
        ):  # nothing nearby has a value, and smaller models are the way to one
            move = _cheapest_drop(moves, len(drops))
        if move <= 0:
            return
        subset = reached[move]


def _cheapest_drop(moves: Moves, n_drops: int) -> int:
    return 1 + int(np.nan_to_num(moves.deviances[1 : n_drops + 1], nan=np.inf).argmin())


def _is_inside_wider(terms: Terms, term: int, subset: Subset) -> bool:
    return any(set() < set(terms.columns[term]) < set(terms.columns[other]) for other in subset)


class _Leaders:
    """The best models so far: `n_best` of them, or with None the best of each size."""

    def __init__(self, scorer: SubsetScorer, n_best: int | None) -> None:
        self._scorer, self._n_best = scorer, n_best
        self._found: dict[Subset, tuple[float, int]] = {}
        self.to_beat = np.full(len(scorer.terms) + 1, -np.inf)  # by size
        self.to_beat[: scorer.terms.max_terms + 1] = np.inf

    def offer(self, subsets: Iterable[Subset]) -> None:
        new = [
            own
            for own in dict.fromkeys(tuple(sorted(subset)) for subset in subsets)
            if own not in self._found
        ]
        if not new:
            return
        moves, most = self._scorer.score(new), self._scorer.terms.max_terms
        for subset, loss, n_params in zip(
            new, moves.losses.tolist(), moves.n_params.tolist(), strict=True
        ):
            if loss <= self.to_beat[len(subset)] and len(subset) <= most:
                self._found[subset] = loss, n_params
                if self._n_best is None:
                    self.to_beat[len(subset)] = _with_ties(loss)
        if self._n_best and len(self._found) >= self._n_best:
            self.to_beat[: most + 1] = limit = _with_ties(
                sorted(self._found.values())[self._n_best - 1][0]
            )
            self._found = {
                subset: found for subset, found in self._found.items() if found[0] <= limit
            }

    def best(self) -> list[Subset]:
        subsets, chosen = sorted(self._found, key=lambda subset: (len(subset), subset)), []
        losses, n_params = np.reshape([self._found[subset] for subset in subsets], (-1, 2)).T
        sizes = np.array([len(subset) for subset in subsets])
        for place in range((self._n_best or self._scorer.terms.max_terms + 1) if subsets else 0):
            position = least(
                np.where(bool(self._n_best) | (sizes == place), losses, np.nan)[:, None], n_params
            )[0]
            if position >= 0:
                chosen.append(subsets[position])
                losses[position] = np.nan
        return chosen


def _with_ties(loss: float) -> float:
    return loss + 1e-9 * abs(loss) if np.isfinite(loss) else loss


def best_subsets(scorer: SubsetScorer, n_best: int | None, advance: Advance) -> list[Subset]:
    """Best first, or with `n_best=None` the best of each size."""
    terms, leaders = scorer.terms, _Leaders(scorer, n_best)
    is_small = (
        terms.max_terms <= len(terms) / 4 and terms.count(scorer.most_small) <= scorer.most_small
    )
    if len(terms) > scorer.most_exact and not is_small:
        sizes = takewhile(
            lambda size: (
                replace(terms, max_terms=size).count(scorer.most_small) <= scorer.most_small
            ),
            range(len(terms) // 4 + 1),
        )
        raise ValueError(
            f"The exhaustive search takes at most {scorer.most_exact} terms beyond keep, and the formula has "
            f"{len(terms):,}. Use method='forward', 'backward' or 'stepwise', or max_terms={max(sizes)} or fewer."
        )
    if len(terms) <= scorer.most_exact and (found := scorer.best(n_best, advance)) is not None:
        return found
    if len(few := list(islice(terms.subsets(), _FEW_SUBSETS + 1))) <= _FEW_SUBSETS:
        leaders.offer(few)
    else:
        (_small_subsets if is_small else _branch_and_bound)(scorer, leaders, advance)
    return leaders.best()


def _small_subsets(scorer: SubsetScorer, leaders: _Leaders, advance: Advance) -> None:
    """Every subset, as a stem and its last two terms. The pairs after one stem get their floors together."""
    terms = scorer.terms
    leaders.offer(
        [
            *replace(terms, max_terms=min(terms.max_terms, 1)).subsets(),
            *greedy_path(scorer, "forward"),
        ]
    )
    for stem in (
        replace(terms, max_terms=terms.max_terms - 2).subsets() if terms.max_terms > 1 else []
    ):
        lacking = {
            t: terms.margins[t].difference(stem)
            for t in range(stem[-1] + 1 if stem else 0, len(terms))
        }
        later = np.array([term for term, margins in lacking.items() if len(margins) < 2], dtype=int)
        needs = np.array([min(lacking[term], default=-1) for term in later], dtype=int)
        for part in slices(len(later) - 1, 2 * _BATCH):
            firsts, seconds, needed = later[part], later[part.start + 1 :], needs[part.start + 1 :]
            floors = np.fmax(
                scorer.pair_lower_bounds(stem, firsts.tolist(), seconds.tolist()), -np.inf
            )
            i, j = np.nonzero(floors <= leaders.to_beat[len(stem) + 2])
            is_allowed = (
                (firsts[i] < seconds[j])
                & (needs[part][i] < 0)
                & ((needed[j] < 0) | (needed[j] == firsts[i]))
            )
            i, j = i[is_allowed], j[is_allowed]
            order = np.argsort(floors[i, j], kind="stable")
            for batch in (order[own] for own in slices(len(order), _BATCH)):
                if floors[i[batch[0]], j[batch[0]]] > leaders.to_beat[len(stem) + 2]:
                    break
                pairs = zip(firsts[i[batch]].tolist(), seconds[j[batch]].tolist(), strict=True)
                leaders.offer((*stem, *pair) for pair in pairs)
            advance(len(firsts))


def _branch_and_bound(scorer: SubsetScorer, leaders: _Leaders, advance: Advance) -> None:
    """A node is a model with its first few terms fixed, and stands for its subsets that have those.

    Child j drops term j and fixes those before it. The terms that matter most come first, so that the largest subtrees
    are the likeliest to be cut.
    """
    terms, to_beat, tails = scorer.terms, leaders.to_beat, scorer.tails()
    path = [subset for subset, _ in eliminations(scorer, tuple(range(len(terms))))]
    leaders.offer(
        near
        for subset in path
        for near in neighbours(subset, terms.droppable(subset), terms.addable(subset))
    )
    order = tuple(dict.fromkeys(term for subset in reversed(path) for term in subset))
    stack: list[tuple[float, Subset, int]] = [(-np.inf, order, 0)]
    while stack:
        nodes, stack[-_BATCH:] = stack[-_BATCH:], []
        nodes = [
            (floor, s, n_fixed)
            for floor, s, n_fixed in nodes
            if floor <= to_beat[n_fixed : len(s) + 1].max()
        ]
        floors = scorer.lower_bounds([subset for _, subset, _ in nodes]) if nodes else []
        promising = list[Subset]()
        for (_, subset, n_fixed), own in zip(nodes, floors, strict=True):
            n_head = max(n_fixed, len(subset) - (tails.max_tail_terms if tails else 0))
            if (
                n_head <= terms.max_terms
                and not own[n_head] > to_beat[n_head : len(subset) + 1].max()
            ):
                promising += (
                    _promising(tails, terms, subset[:n_head], subset[n_head:], to_beat)
                    if tails
                    else [subset]
                )
            for j in range(n_fixed, min(n_head, terms.max_terms + 1)):
                if (floor := np.fmax(own[j], -np.inf)) <= to_beat[j : len(subset)].max():
                    later = subset[j + 1 :] if j < terms.max_terms else ()
                    stack.append(
                        (
                            floor,
                            (*subset[:j], *(t for t in later if subset[j] not in terms.margins[t])),
                            j,
                        )
                    )
        leaders.offer(promising)
        advance(len(nodes))


def _promising(
    tails: GroupSweeps, terms: Terms, head: Subset, tail: Subset, to_beat: Floats
) -> list[Subset]:
    """`head` with those allowed subsets of `tail` that might be leaders."""
    floors = tails.lower_bounds(head, tail)
    codes = np.flatnonzero(floors <= to_beat[len(head) : len(head) + len(tail) + 1].max())
    holds = (codes[:, None] >> np.arange(len(tail))) & 1 > 0
    needs = np.array(
        [[margin in terms.margins[term] for margin in tail] for term in tail], bool, ndmin=2
    )
    is_allowed = ~(holds @ needs[: len(tail)] & ~holds).any(axis=1)
    is_low = floors[codes] <= to_beat[len(head) + holds.sum(axis=1)]
    return [(*head, *compress(tail, own)) for own in holds[is_allowed & is_low]]
