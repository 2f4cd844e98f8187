"""Greedy search with the choices of R's `step`. The likelihood scores the moves."""

from collections.abc import Iterator

import numpy as np

from ..likelihoods.base import Moves, SubsetScorer, neighbours
from ..numerics.criteria import least
from ..numerics.subsets import Subset, Terms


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
