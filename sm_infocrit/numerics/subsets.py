"""The subsets of terms that a search may visit."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from .design import Columns

Subset = tuple[int, ...]


@dataclass(frozen=True)
class Terms:
    """The columns that every model has, and those of each free term. A term comes after its margins."""

    base: Columns
    columns: list[Columns]
    margins: list[frozenset[int]]
    max_terms: int

    def __len__(self) -> int:
        return len(self.columns)

    @property
    def whole(self) -> Columns:
        return self.model(range(len(self)))

    def model(self, subset: Iterable[int]) -> Columns:
        return (*self.base, *(column for term in subset for column in self.columns[term]))

    def addable(self, subset: Subset) -> list[int]:
        held = set(subset)
        return [
            term for term in range(len(self)) if term not in held and self.margins[term] <= held
        ]

    def droppable(self, subset: Subset) -> list[int]:
        needed = set[int]().union(*(self.margins[term] for term in subset))
        return [term for term in subset if term not in needed]

    def count(self, most: int) -> int:
        """Of the allowed subsets, or any number above `most`."""
        loose = set(range(len(self))).difference(*self.margins)
        tied = replace(
            self,
            margins=[
                frozenset([term]) if term in loose else own for term, own in enumerate(self.margins)
            ],
        )
        total = 0
        for (
            subset
        ) in tied.subsets():  # of the terms that others need; the rest are then free or barred
            free = sum(self.margins[term].issubset(subset) for term in loose)
            total += sum(
                math.comb(free, size) for size in range(min(free, self.max_terms - len(subset)) + 1)
            )
            if total > most:
                break
        return total

    def subsets(self, start: Subset = ()) -> Iterator[Subset]:
        """Every allowed subset, depth first, so that neighbours are often nested."""
        yield start
        if len(start) < self.max_terms:
            for term in range(start[-1] + 1 if start else 0, len(self)):
                if self.margins[term].issubset(start):
                    yield from self.subsets((*start, term))
