"""The three ways to search subsets of terms, for any likelihood and criterion.

- `greedy_path` follows R's `step`.
- `LocalSearch` descends from two starts, by the best change of one term's size. It is like the
  backfitting of multivariable fractional polynomials (Royston and Sauerbrei, 2008).
- `best_subsets` is exact, by branch and bound (Furnival and Wilson, 1974).

`Subsets.find_subsets` chooses among them.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, islice

import numpy as np

from ...criteria.table import QUANTITIES, least
from ...linalg.arrays import Floats, Ints, slices
from ...parallel import Advance
from .columns import Change, Subset, TermColumns
from .least_squares import LeastSquaresScorer
from .scorers import SubsetScorer, SubsetScores, neighbours

# So few subsets are simply all scored.
_FEW_SUBSETS = 64
# Subsets are scored or bounded this many at a time, to hide Python's overhead.
_BATCH = 64
# Losses within this share of each other may be ties.
_TIE = 1e-9
# Within this share they differ only by rounding.
_ROUNDING = 1e-12
# The exact search of terms with sizes scores every model, and more than this would take hours.
MOST_SIZED_MODELS = 10**7

# What counts as quick for the exact search: about two seconds. It is measured in work and not in
# time, so that a selection is the same under any load.
_QUICK_WORK = 2e10  # in the operations of `SubsetScorer.work`
_ROUND_WORK = 6e8  # of the kernel, between its returns to Python
# With more terms it mostly ends at once or takes minutes, so it is given a fifteenth of that.
_MOST_TERMS_LIKELY_QUICK = 40
_QUICK_SMALL_SUBSETS = 30_000_000  # of those that a low `max_terms` leaves
# Three curves, at most. With more, the local search is far quicker and nearly always as good.
_QUICK_SIZED_MODELS = 400

# The local search scores the few changes that its guide likes best. If none helps, it goes on to
# others for up to this much work (half a second).
_FIRST_CHANGES = 4
_STEP_WORK = 5e9
# Once a model costs this much to score, many changes are also tried at once, to save steps.
_WORTH_A_LEAP = 1e8
# Unless `max_terms` asks for more, a local search lists models by size this far, or to its winner.
_MOST_LISTED_TERMS = 64

# For a subset: a least-squares scorer that ranks the changes to it about as the true scorer does.
Guide = Callable[[Subset], LeastSquaresScorer]


class Leaders:
    """The best models so far: `n_best` of them, or with None the best for each number of terms."""

    def __init__(self, scorer: SubsetScorer, n_best: int | None) -> None:
        self._scorer = scorer
        self._n_best = n_best
        self._found: dict[Subset, tuple[float, int]] = {}  # the loss and the parameters of each
        # By number of terms, the loss that a model needs to be among the best.
        self.to_beat = np.full(len(scorer.terms) + 1, -np.inf)
        self.to_beat[: scorer.terms.max_terms + 1] = np.inf

    def offer(self, subsets: Iterable[Subset]) -> None:
        distinct = dict.fromkeys(tuple(sorted(subset)) for subset in subsets)
        new = [subset for subset in distinct if subset not in self._found]
        if new:
            self.record(new, self._scorer.score(new))

    def record(self, subsets: Sequence[Subset], moves: SubsetScores) -> None:
        """Offer subsets, each in rising order, that are already scored."""
        most = self._scorer.terms.max_terms
        figures = zip(subsets, moves.losses.tolist(), moves.n_params.tolist(), strict=True)
        for subset, loss, n_params in figures:
            if loss <= self.to_beat[len(subset)] and len(subset) <= most:
                self._found[subset] = (loss, n_params)
                if self._n_best is None:
                    self.to_beat[len(subset)] = _with_ties(loss)
        if self._n_best and len(self._found) >= self._n_best:
            last_loss, _ = sorted(self._found.values())[self._n_best - 1]
            limit = _with_ties(last_loss)
            self.to_beat[: most + 1] = limit
            self._found = {
                key: figures for key, figures in self._found.items() if figures[0] <= limit
            }

    def best(self) -> list[Subset]:
        """Best first, or by number of terms. Ties go to the fewer parameters, terms and columns."""
        if not self._found:
            return []
        subsets = sorted(self._found, key=lambda subset: (len(subset), subset))
        losses, n_params = np.array([self._found[subset] for subset in subsets]).T
        sizes = np.array([len(subset) for subset in subsets])
        chosen = []
        for place in range(self._n_best or self._scorer.terms.max_terms + 1):
            eligible = np.where(sizes == place, losses, np.nan) if self._n_best is None else losses
            position = _least(eligible, n_params)
            if position >= 0:
                chosen.append(subsets[position])
                losses[position] = np.nan
        return chosen


def _least(losses: Floats, n_params: Ints) -> int:
    return int(least(losses[:, None], n_params)[0])


def _with_ties(loss: float) -> float:
    return loss if not np.isfinite(loss) else loss + _TIE * abs(loss)


# The greedy searches


def greedy_path(scorer: SubsetScorer, method: str) -> Iterator[Subset]:
    """The models that a forward, backward or stepwise search visits."""
    terms = scorer.terms
    if method == "forward":
        yield from _walk(scorer, method, terms.smallest)
        return
    start = terms.largest
    if scorer.criterion == "ebic" and not terms.has_sizes:
        # Its penalty falls again near the whole formula, where the first step would seem the last
        # worth taking.
        path, losses = zip(*eliminations(scorer, start), strict=True)
        sizes = np.array([len(subset) for subset in path])
        best = _least(np.where(sizes <= terms.max_terms, losses, np.nan), sizes)
        yield from path[:best]
        start = path[best]
    yield from _walk(scorer, method, start)


def eliminations(scorer: SubsetScorer, subset: Subset) -> Iterator[tuple[Subset, float]]:
    """The best drop at each step, for as long as there is one, with each model's loss."""
    moves = None
    while True:
        drops = scorer.terms.droppable(subset)
        moves = scorer.moves(subset, drops, [], moves)
        yield subset, moves.losses[0]
        if not drops:
            return
        move = 1 + _least(moves.losses[1:], moves.n_params[1:])
        if move == 0:
            move = _cheapest_drop(moves.deviances, len(drops))
        subset = neighbours(subset, drops, [])[move]


def _walk(scorer: SubsetScorer, method: str, subset: Subset) -> Iterator[Subset]:
    """Take the best move until none helps. Above `max_terms`, drop terms whether or not it does."""
    terms = scorer.terms
    visited = set()
    moves = None
    while True:
        yield subset
        visited.add(frozenset(subset))
        drops = terms.droppable(subset) if method != "forward" else []
        adds = []
        if method != "backward" and len(subset) < terms.max_terms:
            adds = terms.addable(subset)
        moves = scorer.moves(subset, drops, adds, moves)
        reached = neighbours(subset, drops, adds)
        losses = moves.losses.copy()
        n_params = moves.n_params
        resized = _resized(terms, subset, method)
        if resized and len(subset) <= terms.max_terms:
            more = scorer.score(resized)
            reached += resized
            losses = np.append(losses, more.losses)
            n_params = np.append(n_params, more.n_params)

        keeps_rank = n_params == n_params[0]
        is_barred = keeps_rank | [frozenset(other) in visited for other in reached]
        is_barred[0] = len(subset) > terms.max_terms
        losses[is_barred] = np.nan
        move = _least(losses, n_params)

        # As in R, a term that adds no rank goes first. But one that lies inside a wider term waits
        # for that to be judged.
        idle = [drop for drop in range(1, len(drops) + 1) if keeps_rank[drop]]
        if move > 0:
            idle = [drop for drop in idle if not _is_inside_wider(terms, drops[drop - 1], subset)]
        if idle:
            move = idle[-1]
        elif move < 0 and drops:  # nothing nearby has a value, and smaller models lead to one
            move = _cheapest_drop(moves.deviances, len(drops))
        if move <= 0:
            return
        subset = reached[move]


def _resized(terms: TermColumns, subset: Subset, method: str) -> list[Subset]:
    """A forward search may enlarge a term, a backward one shrink it, and a stepwise one either."""
    held = terms.held(subset)
    resized = []
    for term, alternative in terms.resizings(subset):
        assert alternative is not None
        is_larger = alternative > held[term]
        if method == "stepwise" or is_larger == (method == "forward"):
            resized.append(terms.changed(subset, term, alternative))
    return resized


def _cheapest_drop(deviances: Floats, n_drops: int) -> int:
    return 1 + int(np.nan_to_num(deviances[1 : n_drops + 1], nan=np.inf).argmin())


def _is_inside_wider(terms: TermColumns, term: int, subset: Subset) -> bool:
    columns = set(terms.columns[term])
    return bool(columns) and any(columns < set(terms.columns[other]) for other in subset)


# The local search


class LocalSearch:
    """Descents by changes of one term, with the best models that they meet.

    A guide ranks all the changes at once, by least squares. The scorer itself judges those that are
    ranked first, so every loss that is compared or listed is the true one.
    """

    def __init__(
        self, scorer: SubsetScorer, guide_at: Guide, n_best: int | None, advance: Advance
    ) -> None:
        self._scorer = scorer
        self._terms = scorer.terms
        self._guide_at = guide_at
        self._n_best = n_best
        self._advance = advance
        self._leaders = Leaders(scorer, n_best)
        self._losses: dict[Subset, float] = {}

    def best(self) -> list[Subset]:
        """The best models met, in the order of `best_subsets`."""
        starts = [start for start in self._starts() if self._loss(start) < np.inf]
        ends = [self._descend(start) for start in starts]
        if not ends:
            return []
        winner = min(ends, key=self._loss)
        guide = self._guide_at(winner)
        if self._n_best is None:
            self._score(list(self._growth(guide, winner)))
            self._score(list(shrinkage(guide, winner)))
        elif self._n_best > 1:
            changes = self._ranked(guide, winner, self._terms.changes(winner))
            self._score(
                [self._terms.changed(winner, *change) for change in changes[: self._n_best]]
            )
        return self._leaders.best()

    def _starts(self) -> list[Subset]:
        """No terms; and every main effect at its smallest size, if that leaves half the rows."""
        terms = self._terms
        main_effects = set(range(len(terms))) - terms.interactions
        straight = tuple(sorted(main_effects | terms.required))
        n_params = len(terms.columns_of(straight)) + self._scorer.triangle.absorbed_rank
        if terms.allows(straight) and 2 * n_params <= self._scorer.statistics.nobs:
            return [terms.smallest, straight]
        return [terms.smallest]

    def _descend(self, subset: Subset) -> Subset:
        """Settle the main effects first, so that no interaction stands in for a curve."""
        subset = self._descend_without(self._terms.interactions, subset)
        if self._terms.interactions:
            subset = self._descend_without(frozenset(), subset)
        return subset

    def _descend_without(self, barred: frozenset[int], subset: Subset) -> Subset:
        guide = self._guide_at(subset)
        while True:
            self._advance(1)
            changes = [change for change in self._terms.changes(subset) if change[0] not in barred]
            ranked = self._ranked(guide, subset, changes)
            better = self._improvement(subset, self._first_tries(guide, subset, ranked))
            if better is None:
                # A guide is costly to make, so it serves until its advice fails.
                fresh = self._guide_at(subset)
                if fresh is not guide:
                    guide = fresh
                    ranked = self._ranked(guide, subset, changes)
                if guide is not self._scorer:
                    better = self._later_improvement(subset, ranked)
            if better is None:
                return subset
            subset = better

    def _ranked(
        self, guide: LeastSquaresScorer, subset: Subset, changes: list[Change]
    ) -> list[Change]:
        """The changes, likeliest first. A tie goes to a drop, a smaller size or an earlier term."""
        if not changes:
            return []
        losses = guide.after_changes(subset, changes).losses
        best = float(np.fmin.reduce(losses))
        losses[losses <= _with_ties(best)] = best  # or rounding would choose between two copies
        return [changes[j] for j in np.argsort(losses, kind="stable").tolist()]

    def _first_tries(
        self, guide: LeastSquaresScorer, subset: Subset, ranked: list[Change]
    ) -> list[Subset]:
        terms = self._terms
        tries = [terms.changed(subset, *change) for change in ranked[:_FIRST_CHANGES]]
        if guide is self._scorer and tries and self._improvement(subset, tries[:1]):
            del tries[1:]  # the guide is exact
        if ranked and self._scorer.work(len(terms.columns_of(subset))) > _WORTH_A_LEAP:
            tries.append(self._leap(guide, subset, ranked))
        return tries

    def _leap(self, guide: LeastSquaresScorer, subset: Subset, ranked: list[Change]) -> Subset:
        """The subset after the better half of the changes that help, one for each term."""
        present = guide.score([subset]).losses[0]
        helpful: dict[int, Change] = {}
        for change in compress(ranked, guide.after_changes(subset, ranked).losses < present):
            helpful.setdefault(change[0], change)
        for change in islice(helpful.values(), len(helpful) // 2):
            changed = self._terms.changed(subset, *change)
            if self._terms.allows(changed):
                subset = changed
        return subset

    def _later_improvement(self, subset: Subset, ranked: list[Change]) -> Subset | None:
        """Try the changes in ever larger batches, for as long as that is cheap."""
        work = self._scorer.work(len(self._terms.columns_of(subset)))
        most = min(len(ranked), max(2 * _FIRST_CHANGES, int(_STEP_WORK / work)))
        count = 0
        while count < most:
            count = min(most, max(_FIRST_CHANGES, 2 * count))
            tries = [self._terms.changed(subset, *change) for change in ranked[:count]]
            better = self._improvement(subset, tries)
            if better is not None:
                return better
        return None

    def _improvement(self, subset: Subset, tries: list[Subset]) -> Subset | None:
        """The best of some subsets if it has a lower loss, or one as good with fewer columns."""
        self._score(tries)
        loss = self._loss(subset)
        best = min(tries, key=self._loss, default=subset)
        if _with_ties(self._loss(best)) < loss:
            return best
        width = len(self._terms.columns_of(subset))
        for other in tries:
            if len(self._terms.columns_of(other)) < width and self._is_tie(other, subset):
                return other
        return None

    def _is_tie(self, first: Subset, second: Subset) -> bool:
        return bool(np.isclose(self._loss(first), self._loss(second), rtol=_ROUNDING, atol=0))

    def _growth(self, guide: LeastSquaresScorer, subset: Subset) -> Iterator[Subset]:
        """The best addition of a term at each step, whether or not it helps."""
        terms = self._terms
        most = terms.max_terms
        if most == len(terms):
            most = min(most, _MOST_LISTED_TERMS)
        while len(subset) < most and len(terms.columns_of(subset)) < self._scorer.statistics.nobs:
            changes: list[Change] = [(terms.term_of(one), one) for one in terms.addable(subset)]
            subset = terms.changed(subset, *self._ranked(guide, subset, changes)[0])
            yield subset

    def _score(self, subsets: list[Subset]) -> None:
        new = [subset for subset in dict.fromkeys(subsets) if subset not in self._losses]
        if new:
            moves = self._scorer.score(new)
            self._leaders.record(new, moves)
            losses = np.where(np.isnan(moves.losses), np.inf, moves.losses)
            self._losses.update(zip(new, losses.tolist(), strict=True))

    def _loss(self, subset: Subset) -> float:
        """Infinite where the criterion has no value."""
        self._score([subset])
        return self._losses[subset]


def shrinkage(guide: LeastSquaresScorer, subset: Subset) -> Iterator[Subset]:
    """The drop or smaller size that costs least at each step, down to the smallest model."""
    terms = guide.terms
    while True:
        held = terms.held(subset)
        changes = []
        for term, alternative in terms.changes(subset):
            if term in held and (alternative is None or alternative < held[term]):
                changes.append((term, alternative))
        if not changes:
            return
        losses = np.nan_to_num(guide.after_changes(subset, changes).losses, nan=np.inf)
        subset = terms.changed(subset, *changes[losses.argmin()])
        yield subset


# The exact search


@dataclass
class _Budget:
    """The work that an exact search may do before a `TimeoutError`, and its progress bar."""

    scorer: SubsetScorer
    advance: Advance
    work_left: float

    def spend(self, work: float) -> None:
        self.work_left -= work
        if self.work_left < 0:
            raise TimeoutError

    def spend_on(self, subsets: Sequence[Subset]) -> None:
        """Spend the work of fitting each of some subsets."""
        if subsets:
            width = len(self.scorer.terms.columns_of(subsets[len(subsets) // 2]))
            self.spend(len(subsets) * self.scorer.work(width))

    def after_round_of_kernel(self, n_nodes: int) -> None:
        self.advance(n_nodes)
        self.spend(_ROUND_WORK)


def best_subsets_if_quick(
    scorer: SubsetScorer, n_best: int | None, advance: Advance
) -> list[Subset] | None:
    """The result of `best_subsets`, or None if that takes long."""
    if _has_few_subsets(scorer.terms):
        return best_subsets(scorer, n_best, advance)
    if not _may_be_quick(scorer):
        return None
    is_long_shot = _uses_kernel(scorer) and len(scorer.terms) > _MOST_TERMS_LIKELY_QUICK
    try:
        return best_subsets(scorer, n_best, advance, _QUICK_WORK / (15 if is_long_shot else 1))
    except TimeoutError:
        return None


def _may_be_quick(scorer: SubsetScorer) -> bool:
    terms = scorer.terms
    if terms.has_sizes:
        return terms.count(_QUICK_SIZED_MODELS) <= _QUICK_SIZED_MODELS
    if _uses_kernel(scorer):
        return True
    if _is_small(scorer, terms):
        return terms.count(_QUICK_SMALL_SUBSETS) <= _QUICK_SMALL_SUBSETS
    if QUANTITIES[scorer.criterion].cross_validated:  # whose bounds may prune nothing
        most = int(_QUICK_WORK / 2 / scorer.work(len(terms.whole) // 2))
        return terms.count(most) <= most
    # Branch and bound begins by dropping the terms one at a time, with a fit for each choice.
    n_first_fits = len(terms) ** 2 / 2
    first_work = n_first_fits * scorer.work(len(terms.whole) * 2 // 3)
    return len(terms) <= scorer.most_exact and first_work <= _QUICK_WORK


def best_subsets(
    scorer: SubsetScorer, n_best: int | None, advance: Advance, most_work: float = np.inf
) -> list[Subset]:
    """Best first, or with `n_best=None` the best for each number of terms."""
    terms = scorer.terms
    _refuse_too_many(scorer)
    budget = _Budget(scorer, advance, most_work)
    if _uses_kernel(scorer):
        return scorer.best(n_best, budget.after_round_of_kernel)
    leaders = Leaders(scorer, n_best)
    if _has_few_subsets(terms) or terms.has_sizes:  # bounds would prune few sizes
        subsets = terms.subsets()
        while batch := list(islice(subsets, _BATCH)):
            budget.spend_on(batch)
            leaders.offer(batch)
            advance(len(batch))
    elif _is_small(scorer, terms):
        _small_subsets(scorer, leaders, budget)
    else:
        _branch_and_bound(scorer, leaders, budget)
    return leaders.best()


def _uses_kernel(scorer: SubsetScorer) -> bool:
    return scorer.has_kernel and len(scorer.terms) <= scorer.most_exact


def _has_few_subsets(terms: TermColumns) -> bool:
    return terms.count(_FEW_SUBSETS) <= _FEW_SUBSETS


def _is_small(scorer: SubsetScorer, terms: TermColumns) -> bool:
    """Whether `max_terms` is so low that visiting every subset beats branch and bound."""
    if terms.max_terms > len(terms) / 4:
        return False
    return terms.count(scorer.most_small) <= scorer.most_small


def _refuse_too_many(scorer: SubsetScorer) -> None:
    terms = scorer.terms
    if terms.has_sizes:
        if terms.count(MOST_SIZED_MODELS) > MOST_SIZED_MODELS:
            raise ValueError(
                f"The exhaustive search takes at most {MOST_SIZED_MODELS:,} models when terms have "
                "sizes, and the formula has more. Leave method out, or try fewer degrees."
            )
    elif len(terms) > scorer.most_exact and not _is_small(scorer, terms):
        most = 0
        while _is_small(scorer, replace(terms, max_terms=most + 1)):
            most += 1
        raise ValueError(
            f"The exhaustive search takes at most {scorer.most_exact} terms beyond keep, and the "
            f"formula has {len(terms):,}. Leave method out, use method='forward', 'backward' or "
            f"'stepwise', or pass max_terms={most} or fewer."
        )


def _small_subsets(scorer: SubsetScorer, leaders: Leaders, budget: _Budget) -> None:
    """Visit every subset, for a low `max_terms`.

    A subset is split into its last two terms and a *stem* of the others. One call bounds the losses
    of a stem with all pairs of later terms, and only the pairs with a low bound are scored.
    """
    terms = scorer.terms
    singles = replace(terms, max_terms=min(terms.max_terms, 1)).subsets()
    leaders.offer([*singles, *greedy_path(scorer, "forward")])
    if terms.max_terms < 2:
        return
    for stem in replace(terms, max_terms=terms.max_terms - 2).subsets():
        # A later term may lack one margin, if that is the first of its pair.
        later = []
        needed = []
        for term in range(max(stem, default=-1) + 1, len(terms)):
            lacking = terms.margins[term].difference(stem)
            if len(lacking) < 2:
                later.append(term)
                needed.append(min(lacking, default=-1))
        for part in slices(len(later) - 1, 2 * _BATCH):
            rest = slice(part.start + 1, None)
            firsts = np.array(later[part])
            seconds = np.array(later[rest])
            bounds = np.fmax(scorer.pair_lower_bounds(stem, later[part], later[rest]), -np.inf)
            i, j = np.nonzero(bounds <= leaders.to_beat[len(stem) + 2])
            first_needs = np.array(needed[part])[i]
            second_needs = np.array(needed[rest])[j]
            has_margins = (first_needs < 0) & ((second_needs < 0) | (second_needs == firsts[i]))
            is_allowed = has_margins & (firsts[i] < seconds[j])
            pairs = np.column_stack([firsts[i], seconds[j]])[is_allowed]
            _offer_pairs(leaders, budget, stem, pairs, bounds[i, j][is_allowed])
            budget.advance(len(firsts))


def _offer_pairs(
    leaders: Leaders, budget: _Budget, stem: Subset, pairs: Ints, bounds: Floats
) -> None:
    """Score a stem with pairs of terms, lowest bound first, until the rest cannot win."""
    order = np.argsort(bounds, kind="stable")
    for part in slices(len(order), _BATCH):
        if bounds[order[part.start]] > leaders.to_beat[len(stem) + 2]:
            return
        subsets = [(*stem, *pair) for pair in pairs[order[part]].tolist()]
        budget.spend_on(subsets)
        leaders.offer(subsets)


def _branch_and_bound(scorer: SubsetScorer, leaders: Leaders, budget: _Budget) -> None:
    """A node is a model with its first few terms fixed, and stands for its subsets that have those.

    Child j drops term j and fixes those before it. The terms that matter most come first, so that
    the largest subtrees are the likeliest to be cut.
    """
    terms = scorer.terms
    to_beat = leaders.to_beat
    path = [subset for subset, _ in eliminations(scorer, terms.largest)]
    near_path = []
    for subset in path:
        near_path += neighbours(subset, terms.droppable(subset), terms.addable(subset))
    leaders.offer(near_path)

    order = tuple(dict.fromkeys(term for subset in reversed(path) for term in subset))
    stack: list[tuple[float, Subset, int]] = [(-np.inf, order, 0)]  # a bound, a model, terms fixed
    while stack:
        nodes = [
            (subset, n_fixed)
            for bound, subset, n_fixed in stack[-_BATCH:]
            if bound <= to_beat[n_fixed : len(subset) + 1].max()
        ]
        del stack[-_BATCH:]
        if not nodes:
            continue

        promising: list[Subset] = []
        found = scorer.lower_bounds([subset for subset, _ in nodes])
        for (subset, n_fixed), bounds in zip(nodes, found, strict=True):
            if len(subset) <= terms.max_terms and not bounds[-1] > to_beat[len(subset)]:
                promising.append(subset)
            for j in range(n_fixed, min(len(subset), terms.max_terms + 1)):
                bound = np.fmax(bounds[j], -np.inf)
                if bound <= to_beat[j : len(subset)].max():
                    stack.append((bound, _child(terms, subset, j), j))
        budget.spend_on([subset for subset, _ in nodes] + promising)
        leaders.offer(promising)
        budget.advance(len(nodes))


def _child(terms: TermColumns, subset: Subset, position: int) -> Subset:
    """The subset without one term, and without the later ones that can then no longer be held."""
    if position >= terms.max_terms:
        return subset[:position]
    dropped = subset[position]
    later = [term for term in subset[position + 1 :] if dropped not in terms.margins[term]]
    return (*subset[:position], *later)
