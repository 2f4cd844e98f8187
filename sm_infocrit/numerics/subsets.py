"""The subsets of terms that a search may visit."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from .design import Columns

# The positions of some free terms, in rising order.
Subset = tuple[int, ...]


@dataclass(frozen=True)
class Terms:
    """The terms of a search. A subset is allowed if it has the margins of each of its terms.

    Attributes
    ----------
    base : tuple
        The columns that every model has.
    columns : list of tuple
        The columns of each free term.
    margins : list of frozenset
        For each term, the terms that it needs, as `a:b` needs `a` and `b`. They come before it.
    max_terms : int
        The most free terms in a subset.
    """

    base: Columns
    columns: list[Columns]
    margins: list[frozenset[int]]
    max_terms: int

    def __len__(self) -> int:
        return len(self.columns)

    @property
    def free_columns(self) -> Columns:
        """The columns of all the free terms, in order."""
        return tuple(column for columns in self.columns for column in columns)

    @property
    def whole(self) -> Columns:
        """The columns of the model with every term."""
        return (*self.base, *self.free_columns)

    def model(self, subset: Iterable[int]) -> Columns:
        """The columns of the base and of a subset's terms."""
        return (*self.base, *(column for term in subset for column in self.columns[term]))

    def addable(self, subset: Subset) -> list[int]:
        """The terms outside a subset whose margins are all in it."""
        held = set(subset)
        outside = (term for term in range(len(self)) if term not in held)
        return [term for term in outside if self.margins[term] <= held]

    def droppable(self, subset: Subset) -> list[int]:
        """The terms of a subset that are not margins of its other terms."""
        needed = {margin for term in subset for margin in self.margins[term]}
        return [term for term in subset if term not in needed]

    def count(self, most: int) -> int:
        """The number of allowed subsets. Counting stops at some number above `most`.

        Only subsets of the terms that are margins are listed. Given one of those, each other term
        is either barred or optional, and the choices among the optional ones are binomial.
        """
        needed = {margin for margins in self.margins for margin in margins}
        others = [term for term in range(len(self)) if term not in needed]
        total = 0
        for subset in self._extensions((), sorted(needed)):
            n_optional = sum(self.margins[term].issubset(subset) for term in others)
            most_added = min(n_optional, self.max_terms - len(subset))
            total += sum(math.comb(n_optional, n_added) for n_added in range(most_added + 1))
            if total > most:
                break
        return total

    def subsets(self) -> Iterator[Subset]:
        """Every allowed subset, depth first, so that neighbours are often nested."""
        return self._extensions((), range(len(self)))

    def _extensions(self, start: Subset, candidates: Sequence[int]) -> Iterator[Subset]:
        """`start`, and every allowed subset that adds some of `candidates` to it."""
        yield start
        if len(start) < self.max_terms:
            for position, term in enumerate(candidates):
                if self.margins[term].issubset(start):
                    yield from self._extensions((*start, term), candidates[position + 1 :])
