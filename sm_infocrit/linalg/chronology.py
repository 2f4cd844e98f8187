"""Rows in time order inside their units, and the pairs that lie some steps apart."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .arrays import Bools, Ints


@dataclass(frozen=True)
class Chronology:
    """Each row's unit, and its time in whole steps. A negative unit means no place in time."""

    units: Ints
    ticks: Ints

    @classmethod
    def of_row_order(cls, units: Ints) -> "Chronology":
        order = np.argsort(units, kind="stable")
        ticks = np.empty(len(units), dtype=np.int64)
        ticks[order] = np.arange(len(units)) - np.searchsorted(units[order], units[order])
        return cls(units, ticks)

    def take(self, rows: Bools | Ints) -> "Chronology":
        return Chronology(self.units[rows], self.ticks[rows])

    def order(self) -> Ints:
        rows = np.flatnonzero(self.units >= 0)
        return rows[np.lexsort((self.ticks[rows], self.units[rows]))]

    def repeated(self) -> int | None:
        """A row that has the unit and the time of another."""
        for later, _, distances in self.pairs(1):
            if not distances.all():
                return int(later[distances.argmin()])
        return None

    def pairs(self, most: float) -> Iterator[tuple[Ints, Ints, Ints]]:
        """Later rows, earlier rows of the same units, and the steps between them.

        Neighbours come first, and no pair is more than `most` steps apart.
        """
        rows = self.order()
        units = self.units[rows]
        ticks = self.ticks[rows]
        for back in range(1, int(min(most, len(rows) - 1)) + 1):
            distances = ticks[back:] - ticks[:-back]
            near = np.flatnonzero((units[back:] == units[:-back]) & (distances <= most))
            if not len(near):
                return
            yield rows[near + back], rows[near], distances[near]
