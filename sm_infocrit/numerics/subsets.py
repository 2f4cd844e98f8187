"""The subsets of terms that a search may visit."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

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
        return [term for term in range(len(self)) if term not in held and self.margins[term] <= held]

    def droppable(self, subset: Subset) -> list[int]:
        needed = set[int]().union(*(self.margins[term] for term in subset))
        return [term for term in subset if term not in needed]

    def subsets(self, start: Subset = ()) -> Iterator[Subset]:
        """Every allowed subset, depth first, so that neighbours are often nested."""
        yield start
        if len(start) < self.max_terms:
            for term in range(start[-1] + 1 if start else 0, len(self)):
                if self.margins[term].issubset(start):
                    yield from self.subsets((*start, term))
