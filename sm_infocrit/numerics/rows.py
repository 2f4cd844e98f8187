"""A tall matrix that exists one block of rows at a time, and its triangular factor.

A *block* is stored transposed, with a column of the design in each row, because that is the layout
that LAPACK wants. A *factor* of some rows A is a short matrix R with R'R = A'A, so least squares
gives the same answers on R as on A. Stacking two factors gives a factor of both sets of rows, which
is the tall-skinny QR of Demmel, Grigori, Hoemmen and Langou (2012).
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from scipy.linalg import lapack

from .arrays import TINY, Floats, Ints, RowIndex, slices
from .design import Column, Design
from .effects import Effects

Summary = TypeVar("Summary")

# A matrix of up to this many entries (4 MB) is built once and kept, instead of once for each pass.
_KEPT_ENTRIES = 2**19
# Projecting out effects makes a block dearer to build, so more is kept (256 MB).
_KEPT_ENTRIES_WITH_EFFECTS = 2**25


def block_rows(width: int) -> int:
    """The rows in a block: enough to hide Python's overhead, few enough to stay in cache."""
    if width <= 32:
        return 8192
    return 4096


def _panel_width(width: int) -> int:
    """The number of columns that LAPACK reduces together. It affects only the speed."""
    if width <= 24:
        return min(width, 4)
    if width <= 128:
        return 8
    return 32


def _add_rows(upper: Floats, rows: Floats) -> Floats:
    """The triangular factor of the triangle `upper` stacked on `rows`, which are overwritten."""
    return lapack.dtpqrt(0, _panel_width(len(upper)), upper, rows, overwrite_b=True)[0]


def qr_factor(blocks: Iterable[Floats], width: int) -> Floats:
    """The R of the QR decomposition of the stacked blocks, which are overwritten."""
    factor: Floats = np.zeros((width, width), order="F")
    for block in blocks:
        factor = _add_rows(factor, block.T)
    return factor


def merge_factors(factors: Sequence[Floats]) -> Floats:
    """A factor of all the rows that some factors stand for."""
    return np.asarray(np.linalg.qr(np.vstack(factors), "r"))


def complements(factors: Sequence[Floats], rest: Floats) -> Iterator[Floats]:
    """For each of `factors` in turn, all the others merged with `rest`.

    Each half is merged once for the whole of the other half, so k factors take k log k work.
    """
    if len(factors) == 1:
        yield rest
    elif factors:
        half = len(factors) // 2
        yield from complements(factors[:half], merge_factors([rest, *factors[half:]]))
        yield from complements(factors[half:], merge_factors([rest, *factors[:half]]))


class Rows:
    """The matrix [X | y], times the roots of the weights, with any effects projected out.

    Attributes
    ----------
    nobs, width : int
        Its shape. The response is the last column.
    level : float
        What was subtracted from y: its mean if every model has a constant, and otherwise zero.
    effect_coefficients : ndarray
        The coefficients of each column's regression on the effects.
    absorbed_norms : ndarray
        The length of the part of each column that the effects took.
    """

    def __init__(self, design: Design, columns: Sequence[Column]) -> None:
        self.nobs = design.nobs
        self.width = len(columns) + 1
        self.effects = design.effects
        self.level = 0.0
        if design.centred:
            self.level = float(np.average(design.response, weights=design.weights))
        self.root_weights: Floats | None = None
        if design.weights is not None:
            self.root_weights = np.sqrt(design.weights)
        self.effect_coefficients: Floats = np.empty((0, self.width))
        self.absorbed_norms = np.zeros(self.width)
        self._fill = design.filler(columns)
        self._response = design.response

        most_kept = _KEPT_ENTRIES
        if self.effects:
            most_kept = _KEPT_ENTRIES_WITH_EFFECTS
        self._kept: Floats | None = None
        if self.nobs * self.width <= most_kept:
            self._kept = np.empty((self.width, self.nobs))
            for rows in self.slices():
                self._weighted(rows, out=self._kept[:, rows])
        if self.effects:
            self._absorb(self.effects)

    def slices(self) -> Iterator[slice]:
        """The rows of each block."""
        return slices(self.nobs, block_rows(self.width))

    def take(self, rows: RowIndex) -> Floats:
        """The block of these rows, which the caller may overwrite."""
        if self._kept is None:
            block = self._weighted(rows)
            if self.effects:
                block -= (self.effects.dummies(rows) @ self.effect_coefficients).T
            return block
        if isinstance(rows, slice):
            return self._kept[:, rows].copy()
        return self._kept.take(rows, axis=1)

    def reduce(
        self,
        function: Callable[[Floats, slice], Summary],
        merge: Callable[[Summary, Summary], Summary],
        start: Summary,
    ) -> Summary:
        """One pass over the rows: summarise each block, and merge the summaries.

        Parameters
        ----------
        function : callable
            ``function(block, rows)`` summarises a block, which it may overwrite. `rows` is the
            slice of all the rows that the block holds.
        merge : callable
            ``merge(earlier, later)`` returns a summary of both, whose size does not grow with the
            rows. `earlier` is `start` or a result of `merge`, and is left as it is. Merging is
            associative, so runs of blocks may be reduced apart and their results merged.
        start : object
            The summary of no rows.
        """
        summaries = (function(self.take(rows), rows) for rows in self.slices())
        return functools.reduce(merge, summaries, start)

    def triangle(self, rows: Ints | None = None) -> Floats:
        """A factor of all rows, or of those given. Rows that are few enough are their own."""
        if rows is not None:
            if len(rows) <= self.width:
                return self.take(rows).T
            parts = slices(len(rows), block_rows(self.width))
            return qr_factor((self.take(rows[part]) for part in parts), self.width)
        if self.nobs <= self.width:
            return self.take(np.arange(self.nobs)).T
        # A block is a factor of itself, and merging it as it is saves a decomposition.
        no_rows: Floats = np.zeros((self.width, self.width), order="F")
        return self.reduce(lambda block, _: block.T, _add_rows, no_rows)

    def times(self, matrix: Floats) -> Floats:
        """`matrix` @ [X | y]', which has a column for each row of the data."""
        return np.concatenate([matrix @ self.take(rows) for rows in self.slices()], axis=-1)

    def _weighted(self, rows: RowIndex, out: Floats | None = None) -> Floats:
        """A block before the effects are projected out."""
        response = self._response[rows]
        if out is None:
            out = np.empty((self.width, len(response)))
        self._fill(rows, out)
        np.subtract(response, self.level, out=out[-1])
        if self.root_weights is not None:
            out *= self.root_weights[rows]
        return out

    def _absorb(self, effects: Effects) -> None:
        """Regress every column on the effects' dummies D, and keep the residuals."""
        products = np.zeros((effects.width, self.width))  # D'[X | y]
        # Each block adds a whole matrix of products, so it has at least as many rows as that.
        for rows in slices(self.nobs, max(block_rows(self.width), effects.width)):
            if self._kept is None:
                block = self._weighted(rows)
            else:
                block = self._kept[:, rows]
            products += effects.dummies(rows).T @ block.T
        self.effect_coefficients = effects.coefficients(products)

        # |Db|^2 = b'D'x. Dividing by the largest entry first keeps the squares in range.
        peaks = np.maximum(np.abs(products).max(axis=0), TINY)
        squares = np.einsum("ij,ij->j", products / peaks, self.effect_coefficients / peaks)
        self.absorbed_norms = peaks * np.sqrt(np.abs(squares))

        if self._kept is not None:
            for rows in self.slices():
                self._kept[:, rows] -= (effects.dummies(rows) @ self.effect_coefficients).T
