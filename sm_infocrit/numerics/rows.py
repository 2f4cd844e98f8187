"""A tall matrix that exists one block of rows at a time, and its triangular factor.

Blocks are stored transposed, a column of the design in each row, which is the layout that LAPACK wants.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from .arrays import Floats, Ints, RowIndex, slices

Fill = Callable[[RowIndex, Floats], None]
_KEPT_ENTRIES = 2**19


def block_rows(width: int) -> int:
    """Enough rows to hide Python's overhead, few enough to stay in cache."""
    return 8192 if width <= 32 else 4096


def triangle(blocks: Iterable[Floats], width: int) -> Floats:
    """The factor R of the stacked blocks, which are overwritten."""
    factor = np.zeros((width, width), order="F")
    panel = min(width, 4 if width <= 24 else 8 if width <= 128 else 32)
    for block in blocks:
        factor = lapack.dtpqrt(0, panel, factor, block.T, overwrite_a=True, overwrite_b=True)[0]
    return factor


class FixedEffect:
    """The dummies of a factor, taken out by subtracting level means instead of being factored."""

    def __init__(self, codes: Ints, root_weights: Floats | None) -> None:
        root_weights = np.ones(len(codes)) if root_weights is None else root_weights
        totals = np.bincount(codes, root_weights**2)
        self.codes = codes
        self.n_levels = len(totals)
        self.rank = int(np.count_nonzero(totals))
        self.entries = root_weights / np.sqrt(totals[codes])  # of the dummies scaled to unit length
        self.alone = np.bincount(codes)[codes] == 1

    def coordinates(self, block: Floats, rows: slice) -> Floats:
        """What `block` adds to each column's inner products with the unit dummies."""
        size = block.shape[1]
        dummies = sparse.csc_array((self.entries[rows], self.codes[rows], np.arange(size + 1)), (self.n_levels, size))
        return (dummies @ block.T).T

    def remove(self, block: Floats, coordinates: Floats, rows: RowIndex) -> None:
        block -= coordinates[:, self.codes[rows]] * self.entries[rows]


class Rows:
    """[X | y], weighted, with `offset` taken from y and a fixed effect taken from everything."""

    def __init__(
        self,
        fill: Fill,
        n_columns: int,
        response: Floats,
        offset: float,
        root_weights: Floats | None,
        effect: FixedEffect | None,
    ) -> None:
        self.nobs, self.width, self.effect = len(response), n_columns + 1, effect
        self._fill, self._response, self._offset, self._root_weights = fill, response, offset, root_weights
        self.absorbed = np.zeros((self.width, 0))
        if effect:
            self.absorbed = np.zeros((self.width, effect.n_levels))
            for rows in self.slices():
                self.absorbed += effect.coordinates(self._weighted(rows), rows)
        self._kept = None
        if self.nobs * self.width <= _KEPT_ENTRIES:
            self._kept = self.take(slice(0, self.nobs))

    def slices(self) -> Iterator[slice]:
        return slices(self.nobs, block_rows(self.width))

    def take(self, rows: RowIndex) -> Floats:
        """A fresh block."""
        if self._kept is not None:
            return self._kept[:, rows].copy()
        block = self._weighted(rows)
        if self.effect:
            self.effect.remove(block, self.absorbed, rows)
        return block

    def triangle(self, rows: Ints | None = None) -> Floats:
        """A factor of all rows, or of those given; with no more rows than columns, the rows themselves."""
        count = self.nobs if rows is None else len(rows)
        if count <= self.width:
            return self.take(np.arange(count) if rows is None else rows).T
        parts = slices(count, block_rows(self.width))
        return triangle((self.take(part if rows is None else rows[part]) for part in parts), self.width)

    def _weighted(self, rows: RowIndex) -> Floats:
        response = self._response[rows]
        block = np.empty((self.width, len(response)))
        self._fill(rows, block)
        np.subtract(response, self._offset, out=block[-1])
        if self._root_weights is not None:
            block *= self._root_weights[rows]
        return block
