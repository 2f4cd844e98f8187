"""A tall matrix that exists one block of rows at a time, and its triangular factor.

Blocks are stored transposed, a column of the design in each row, which is the layout that LAPACK wants.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy.linalg import lapack

from .arrays import Floats, Ints, RowIndex, slices
from .design import Column, Design

_KEPT_ENTRIES = 2**19
_KEPT_WITH_EFFECTS = 2**25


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


def merged(factors: Sequence[Floats]) -> Floats:
    """A factor of all the rows that some factors stand for."""
    return np.asarray(np.linalg.qr(np.vstack(factors), "r"))


def complements(factors: Sequence[Floats], rest: Floats) -> Iterator[Floats]:
    """For each of `factors` in turn, the others merged with `rest`. Halving keeps the work near linear."""
    if len(factors) == 1:
        yield rest
    elif factors:
        half = len(factors) // 2
        yield from complements(factors[:half], merged([rest, *factors[half:]]))
        yield from complements(factors[half:], merged([rest, *factors[:half]]))


class Rows:
    """[X | y], weighted, with `level` taken from y and the effects taken from everything."""

    def __init__(self, design: Design, columns: Sequence[Column]) -> None:
        self.nobs, self.width, self.effects = design.nobs, len(columns) + 1, design.effects
        self.level = (
            float(np.average(design.response, weights=design.weights)) if design.centred else 0.0
        )
        self.root_weights = None if design.weights is None else np.sqrt(design.weights)
        self._fill, self._response = design.filler(columns), design.response
        self._kept: Floats | None = None
        self.effect_coefficients: Floats = np.empty((0, self.width))
        self.absorbed_norms = np.zeros(self.width)
        if self.nobs * self.width <= (_KEPT_WITH_EFFECTS if self.effects else _KEPT_ENTRIES):
            self._kept = np.empty((self.width, self.nobs))
            for rows in self.slices():
                self._weighted(rows, self._kept[:, rows])
        if self.effects:
            products = np.zeros((self.effects.width, self.width))
            for rows in slices(self.nobs, max(block_rows(self.width), self.effects.width)):
                products += (
                    self.effects.dummies(rows).T
                    @ (self._weighted(rows) if self._kept is None else self._kept[:, rows]).T
                )
            self.effect_coefficients = self.effects.coefficients(products)
            peaks = np.maximum(np.abs(products).max(axis=0), 1e-300)
            squares = np.einsum("ij,ij->j", products / peaks, self.effect_coefficients / peaks)
            self.absorbed_norms = peaks * np.sqrt(np.abs(squares))
            if self._kept is not None:
                for rows in self.slices():
                    self._kept[:, rows] -= (self.effects.dummies(rows) @ self.effect_coefficients).T

    def slices(self) -> Iterator[slice]:
        return slices(self.nobs, block_rows(self.width))

    def take(self, rows: RowIndex) -> Floats:
        """A fresh block."""
        if self._kept is not None:
            return (
                self._kept[:, rows].copy()
                if isinstance(rows, slice)
                else self._kept.take(rows, axis=1)
            )
        block = self._weighted(rows)
        if self.effects:
            block -= (self.effects.dummies(rows) @ self.effect_coefficients).T
        return block

    def triangle(self, rows: Ints | None = None) -> Floats:
        """A factor of all rows, or of those given; with no more rows than columns, the rows themselves."""
        count = self.nobs if rows is None else len(rows)
        if count <= self.width:
            return self.take(np.arange(count) if rows is None else rows).T
        parts = slices(count, block_rows(self.width))
        return triangle(
            (self.take(part if rows is None else rows[part]) for part in parts), self.width
        )

    def times(self, matrix: Floats) -> Floats:
        """`matrix` @ [X | y]', on all rows."""
        return np.concatenate([matrix @ self.take(rows) for rows in self.slices()], axis=-1)

    def _weighted(self, rows: RowIndex, out: Floats | None = None) -> Floats:
        response = self._response[rows]
        block = np.empty((self.width, len(response))) if out is None else out
        self._fill(rows, block)
        np.subtract(response, self.level, out=block[-1])
        if self.root_weights is not None:
            block *= self.root_weights[rows]
        return block
