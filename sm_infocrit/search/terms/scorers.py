"""What a search asks about subsets of terms: their losses, and lower bounds to prune by."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ...criteria.table import Statistics
from ...linalg.arrays import Floats, Ints
from ...linalg.triangle import Triangle
from ...parallel import Advance
from .columns import Subset, TermColumns

# A fit costs this many operations in Python's overhead, and so many passes over the rows. In each
# pass a column costs one operation for every other column, and `_ROW_WORK` more. A core does about
# ten billion operations a second.
FIT_OVERHEAD = 2e6
_PASSES = 5
_ROW_WORK = 30


@dataclass(frozen=True)
class SubsetScores:
    """The figures of some subsets: often one as it is, and then with a term less or more."""

    n_params: Ints
    deviances: Floats
    losses: Floats
    state: Any = None  # for the scorer to start from at the next step


@dataclass(frozen=True)
class SubsetScorer(ABC):
    """The losses of subsets of terms under one criterion. Lower is better, and NaN is undefined."""

    terms: TermColumns
    criterion: str
    statistics: Statistics
    triangle: Triangle  # of the whole formula

    most_exact: ClassVar[int] = 64  # terms for the branch and bound
    most_small: ClassVar[int] = 200_000_000  # subsets, where max_terms lets all be visited

    def work(self, n_columns: int) -> float:
        """About how many operations it takes to score a model, with Python's overhead."""
        return FIT_OVERHEAD + _PASSES * self.statistics.nobs * n_columns * (n_columns + _ROW_WORK)

    @abstractmethod
    def score(self, subsets: Sequence[Subset]) -> SubsetScores:
        """Fit each of the subsets."""

    def moves(
        self, subset: Subset, drops: Sequence[int], adds: Sequence[int], last: SubsetScores | None
    ) -> SubsetScores:
        """The `neighbours` of a subset. `last` is the answer for the step before."""
        return self.score(neighbours(subset, drops, adds))

    @abstractmethod
    def lower_bounds(self, subsets: Sequence[Subset]) -> list[Floats]:
        """Entry j of each: no subset of it that has its first j terms has a lower loss."""

    def _bounds_from(self, best_case: Statistics, subsets: Sequence[Subset]) -> list[Floats]:
        """`lower_bounds`, given the best fit and fewest parameters after each prefix of each."""
        prefixes = [subset[:length] for subset in subsets for length in range(len(subset) + 1)]
        wholes = [subset for subset in subsets for _ in range(len(subset) + 1)]
        # ebic's penalty for the number of terms is concave, so it is least at one end or the other.
        bounds = np.minimum(
            best_case.losses(self.criterion, **self.terms.counts(prefixes)),
            best_case.losses(self.criterion, **self.terms.counts(wholes)),
        )
        return np.split(bounds, np.cumsum([len(subset) + 1 for subset in subsets])[:-1])

    def pair_lower_bounds(
        self, subset: Subset, firsts: Sequence[int], seconds: Sequence[int]
    ) -> Floats:
        """By first and second term, a lower bound to the loss of the subset with those two."""
        return np.full((len(firsts), len(seconds)), -np.inf)

    @property
    def has_kernel(self) -> bool:
        """Whether `best` can search exactly."""
        return False

    def best(self, n_best: int | None, advance: Advance) -> list[Subset]:
        """The result of the exact search by a kernel, which is quicker than the general search."""
        raise NotImplementedError


def neighbours(subset: Subset, drops: Sequence[int], adds: Sequence[int]) -> list[Subset]:
    """The subset, then without each of `drops`, then with each of `adds`."""
    smaller = [tuple(term for term in subset if term != dropped) for dropped in drops]
    larger = [(*subset, added) for added in adds]
    return [subset, *smaller, *larger]
