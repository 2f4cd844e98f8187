"""One least-squares model's coefficients, and which combinations of them the rows determine."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .arrays import Bools, Floats, slices
from .design import CONSTANT, Columns, Design, Linearisation
from .span import Span
from .triangle import Triangle, block_rows

# A new row may carry more rounding error than any row fitted, but not this many times as much.
_ROUNDING_MARGIN = 10

# Crossed effects come from a Gram matrix, so a new pair of levels may keep only half the digits.
_ROUNDING_OF_CROSSED_EFFECTS = 1e-8

# An entry of a null vector counts as zero up to this many times its rounding error, but never
# above the cap, which keeps the true entries where the columns are nearly dependent.
_ZERO_MARGIN = 100
_LARGEST_ZERO = 1e-7


@dataclass(frozen=True)
class RowSpace:
    """The space that the rows of a design with aliased columns span.

    Notes
    -----
    A combination c'b of the coefficients is estimable if c'v = 0 for every v with Xv = 0. In
    floating point, c'v is compared with the largest |x'v| among the rows fitted. So no such row
    fails, and the units of the columns cancel. The error in v counts for more in a row far from
    the data, in proportion to the square root of its leverage.

    References
    ----------
    Searle (1971), Linear Models, chapter 5.
    """

    null: Floats  # a vector v in each column
    rounding: Floats  # for each v, the most that rounding leaves of x'v in a row fitted
    to_distance: Floats  # takes a row to a vector whose length is at most 1 for the rows fitted

    def holds(self, rows: Floats) -> Bools:
        distances = np.linalg.norm(rows @ self.to_distance, axis=1)
        allowed = _ROUNDING_MARGIN * np.outer(np.maximum(distances, 1), self.rounding)
        return np.asarray((np.abs(rows @ self.null) <= allowed).all(axis=1))


@dataclass(frozen=True)
class Solution:
    """Where columns are aliased, the coefficients are the shortest that fit, as in statsmodels."""

    triangle: Triangle
    columns: Columns
    span: Span
    root: Floats  # takes coordinates in the span's basis to coefficients; root @ root.T is (X'X)^+
    null: Floats  # in each column, a change of the coefficients that leaves the fit as it is
    coefficients: Floats
    level: float  # of the response, where no constant among the columns has taken it

    @classmethod
    def of(cls, triangle: Triangle, columns: Columns) -> "Solution":
        span = triangle.span(columns)
        root = _root_of_kept_columns(triangle, columns, span)

        # The triangle has the response less its level, which goes back into the intercept.
        level = triangle.rows.level
        intercept = np.zeros(len(columns))
        if CONSTANT in columns:
            intercept[columns.index(CONSTANT)] = level
            level = 0.0

        null = _null_vectors(triangle, columns, span)
        if null.size:
            directions = np.linalg.qr(null / np.abs(null).max(axis=0))[0]
            directions[~null.any(axis=1)] = 0  # rounding must not move an identified coefficient
            root -= directions @ (directions.T @ root)
            intercept -= directions @ (directions.T @ intercept)

        coefficients = root @ (triangle.response @ span.basis) + intercept
        return cls(triangle, columns, span, root, null, coefficients, level)

    @property
    def n_params(self) -> int:
        """The rank with that of the effects; under a penalty, the effective number."""
        n_taken = round(np.square(self.span.basis[self.triangle.of_data.stop :]).sum())
        return self.span.rank - n_taken + self.triangle.absorbed_rank

    @property
    def linearisation(self) -> Linearisation:
        return self.triangle.design.linearisation

    @property
    def df_resid(self) -> int:
        return self.triangle.nobs - self.n_params

    @property
    def rss(self) -> float:
        residuals = self.span.residual(self.triangle.response)
        return float(np.square(residuals[self.triangle.of_data]).sum())

    @property
    def identified(self) -> Bools:
        """For each coefficient, whether it is the same in every solution."""
        return np.asarray(~self.null.any(axis=1))

    def is_estimable(self, contrasts: Floats) -> Bools:
        """For each row of `contrasts`, whether the data determine that sum of the coefficients."""
        if self.row_space is None:
            return np.ones(len(contrasts), dtype=bool)
        return self.row_space.holds(contrasts)

    @cached_property
    def row_space(self) -> RowSpace | None:
        """The row space of the columns less the effects; None if they have full rank."""
        if not self.null.size:
            return None
        design = self.triangle.design
        root = _root_of_kept_columns(self.triangle, self.columns, self.span)
        null = self.null
        columns = self.columns
        explained = self.column_effects()[:, :-1]

        def largest_in(part: Design, first: int) -> Floats:
            """Over its rows: each column, each null combination, and the distance."""
            largest = np.zeros(len(columns) + null.shape[1] + 1)
            for rows in slices(part.nobs, block_rows(len(columns))):
                block = part.matrix(columns, rows).T
                sizes = np.abs(block).max(axis=0)
                if part.effects:
                    factors = [factor.take(rows) for factor in part.effects.factors]
                    block = block - part.effects.dummies_of(factors) @ explained
                gaps = np.abs(block @ null).max(axis=0)
                distance = np.linalg.norm(block @ root, axis=1).max()
                largest = np.maximum(largest, np.concatenate([sizes, gaps, [distance]]))
            return largest

        largest: Floats = design.reduce(largest_in, np.maximum, name=("row space", columns))
        sizes = largest[: len(columns)]
        gaps = largest[len(columns) : -1]
        farthest = largest[-1]
        tolerance = self.triangle.tolerance
        if design.effects and design.effects.further_rank:
            tolerance = _ROUNDING_OF_CROSSED_EFFECTS
        rounding = gaps + tolerance * sizes @ np.abs(self.null)
        return RowSpace(self.null, rounding, root / (farthest or 1))

    def swallowed(self) -> Bools:
        """For each column, whether the absorbed effects leave nothing of it."""
        if not self.triangle.design.effects:
            return np.zeros(len(self.columns), dtype=bool)
        left = self.triangle.matrix[:, self.triangle.locate(self.columns)]
        return np.asarray(np.abs(left).max(axis=0) < self.triangle.tolerance)

    def residuals(self) -> Floats:
        """The residuals, times the square roots of the weights."""
        return self.triangle.rows.times(self.triangle.residualizer(self.span))

    def linear(self) -> Floats:
        """The linear predictor on the rows fitted, with any offset."""
        design = self.triangle.design
        fitted = design.response - self.residuals() / np.sqrt(design.precisions)
        return fitted if design.offset is None else fitted + design.offset

    def influence(self, contrasts: Floats) -> Floats:
        """How some combinations of the coefficients depend on each row's weighted response."""
        return self.triangle.rows.times(
            contrasts @ self.root @ self.triangle.orthonormalizer(self.span)
        )

    def column_effects(self) -> Floats:
        """The effects' coefficients for each column, and last for the response."""
        return self.triangle.rows.effect_coefficients[:, [*self.triangle.locate(self.columns), -1]]


def _kept_columns(positions: list[int], span: Span) -> list[int]:
    """Where the span's columns are among `positions`. Of a repeated column, the first is kept."""
    firsts: dict[int, int] = {}
    for j, position in enumerate(positions):
        firsts.setdefault(position, j)
    return [firsts[position] for position in span.kept]


def _root_of_kept_columns(triangle: Triangle, columns: Columns, span: Span) -> Floats:
    """Takes coordinates in the span's basis to coefficients that are zero for aliased columns."""
    root = np.zeros((len(columns), span.rank))
    kept = _kept_columns(triangle.locate(columns), span)
    root[kept] = span.inverse / triangle.scales[span.kept][:, None]
    return root


def _null_vectors(triangle: Triangle, columns: Columns, span: Span) -> Floats:
    """For each aliased column, the combination of the kept ones that equals it, less itself."""
    null = np.zeros((len(columns), len(columns) - span.rank))
    if not null.size:
        return null
    positions = triangle.locate(columns)
    kept = _kept_columns(positions, span)
    aliased = np.delete(np.arange(len(columns)), kept)
    null[kept] = span.coefficients(triangle.matrix[:, np.take(positions, aliased)])
    null[aliased, np.arange(len(aliased))] = -1
    zero = min(_LARGEST_ZERO, _ZERO_MARGIN * span.tolerance * span.magnification[-1])
    null[np.abs(null) < zero] = 0
    return null / triangle.scales[positions][:, None]
